// The commands that set up the host on which they run.
#include "client/cli/admin/commands.h"
#include "client/host/setup.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/pki.h"
#include "common/os/files.h"

namespace muster::cli {
namespace {

std::vector<std::string> EachValue(const ParsedFlags& given, std::string_view name) {
  std::vector<std::string> values;
  for (const ParsedFlags::Given& flag : given.given) {
    if (flag.name == name) values.push_back(flag.value);
  }
  return values;
}

// With --json the notes are in the data.
int Conclude(const ParsedFlags& given, const pb::HostSetup& done, const std::vector<std::string>& lines) {
  if (given.Has("json")) {
    PrintJson(done);
    return 0;
  }
  for (const std::string& line : lines) Note(line);
  for (const std::string& note : done.notes()) Warn(note);
  return 0;
}

std::vector<Flag> InitFlags() {
  return {{.name = "listen",
           .value = "IP[:PORT]",
           .help = "Where agents and remote users connect (default: 0.0.0.0:7460)"},
          {.name = "admin",
           .value = "USER,...",
           .help = "Add administrators, or groups as @NAME; whoever runs it first with sudo is one"},
          {.name = "shared-path",
           .value = "DIR",
           .help = "A directory that all hosts see alike; repeat it for several"},
          {.name = "submit-hosts", .value = "NODES", .help = "Nodes from which users can submit, or '*'"},
          {.name = "node", .help = "This host runs jobs too"}};
}

Result<int> Init(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(const pb::HostSetup done,
                host::InitScheduler({.listen = given.Value("listen"),
                                     .admins = given.List("admin"),
                                     .shared_paths = EachValue(given, "shared-path"),
                                     .submit_hosts = EachValue(given, "submit-hosts"),
                                     .node = given.Has("node")}));
  if (!done.started()) return Conclude(given, done, {"the configuration is /etc/muster/scheduler.yaml"});
  return Conclude(
      given, done,
      {Format("the scheduler {} at {}{}; its configuration is /etc/muster/scheduler.yaml",
              done.changed() ? "runs" : "already runs", done.scheduler(),
              done.node().empty() ? "" : ", with this host as node " + done.node()),
       "add nodes over SSH:  muster node add 'gpu[01-06]'",
       Format("or on each of them:  sudo muster node join {} --token-file FILE", done.scheduler()),
       "with the output of:  muster admin token create --join"});
}

std::vector<Flag> JoinFlags() {
  return {{.name = "token-file",
           .value = "FILE",
           .help = "Has the output of `muster admin token create --join`; - for stdin"},
          {.name = "name", .value = "NAME", .help = "The node's name (default: the host's)"},
          {.name = "address",
           .value = "IP",
           .help = "Where peers reach it (default: from where it reaches the scheduler)"},
          SubmitOnlyFlag()};
}

Result<std::string> ReadJoinToken(const std::string& path) {
  constexpr size_t kMaxTokenFileBytes = 4096;
  const auto read = [&]() -> Result<std::string> {
    MUSTER_ASSIGN(const std::string bytes, path == "-" ? ReadHidden("Join token: ", kMaxTokenFileBytes)
                                                       : ReadFile(path, kMaxTokenFileBytes));
    MUSTER_ASSIGN(const std::string text, NormalizeTextFile(bytes));
    MUSTER_TRY(net::AuthorityOfToken(Trim(text)));
    return std::string(Trim(text));
  };
  if (path.starts_with("mst_") && !Exists(path))
    return Invalid("--token-file takes a file, not the token", "give it as --token-file - on stdin");
  auto token = read();
  return token.ok() ? token : token.error().At("--token-file");
}

Result<int> JoinAsNode(const ParsedFlags& given) {
  if (given.words.size() > 1)
    return Invalid("unexpected argument", "give only the scheduler's address, and the token in --token-file");
  host::NodeSetup setup{.name = given.Value("name"),
                        .address = given.Value("address"),
                        .submit_only = given.Has("submit-only")};
  if (!given.words.empty()) {
    MUSTER_ASSIGN(const std::vector<net::HostPort> schedulers, net::ParseAddresses(given.words[0]));
    setup.scheduler = net::JoinAddresses(schedulers);
  }
  if (given.Has("token-file")) {
    MUSTER_ASSIGN(setup.token, ReadJoinToken(given.Value("token-file")));
  }
  MUSTER_ASSIGN(const pb::HostSetup done, host::JoinCluster(setup));
  return Conclude(given, done,
                  {Format("this host is {}node {} of the cluster at {}", done.changed() ? "" : "already ",
                          done.node(), done.scheduler())});
}

Result<int> LeaveAsNode(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(const pb::HostSetup done, host::LeaveCluster(given.Has("dry-run")));
  if (done.node().empty()) return Conclude(given, done, {"this host is no node"});
  if (given.Has("dry-run"))
    return Conclude(given, done,
                    {Format("this host is node {} of cluster {}", done.node(), done.cluster_id())});
  return Conclude(
      given, done,
      {Format("this host is no longer a node; `muster node remove {}` frees its name", done.node())});
}

}  // namespace

Flag SubmitOnlyFlag() {
  return {.name = "submit-only", .help = "Run no jobs; for a login host in `submit_hosts`"};
}

std::vector<Command> HostCommands() {
  return {
      {.name = "admin init",
       .summary = "Make this host the scheduler, as a systemd service",
       .usage = {"[OPTIONS]"},
       .flags = InitFlags,
       .run = Init,
       .details =
           "It takes root. Run again, it keeps the cluster and changes only what its options name. From a\n"
           "tarball it copies the programs to /usr/local/bin, which is also how to upgrade them."},
      {.name = "node join",
       .summary = "Make this host a node, as a systemd service",
       .usage = {"[OPTIONS] HOST[:PORT] --token-file FILE", "[OPTIONS]"},
       .flags = JoinFlags,
       .run = JoinAsNode,
       .details =
           "It takes root, and returns when the scheduler has accepted the node. A host that has joined\n"
           "needs neither address nor token; its agent is restarted if anything has changed."},
      {.name = "node leave",
       .summary = "Take the agent off this host",
       .usage = {"[--dry-run]"},
       .flags =
           [] { return std::vector<Flag>{{.name = "dry-run", .help = "Only say which node this host is"}}; },
       .run = LeaveAsNode,
       .details =
           "It takes root, and refuses while a job runs here. The node's identity, configuration and caches\n"
           "go, and the programs in /usr/local/bin unless the scheduler is here. Jobs' outputs stay."}};
}

}  // namespace muster::cli
