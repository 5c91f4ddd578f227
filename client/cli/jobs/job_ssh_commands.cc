#include <unistd.h>

#include "client/cli/jobs/commands.h"
#include "client/session/peer_ssh.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "proto/cli.pb.h"

namespace muster::cli {
namespace {

constexpr std::string_view kHostSuffix = ".muster";

// An editor starts ssh without the variables of the user's shell.
Result<std::vector<std::pair<std::string, std::string>>> SshOptions() {
  MUSTER_ASSIGN(const std::string program, SiblingProgram("muster"));
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  const std::string dir = GetEnv("MUSTER_DIR");
  const std::string proxy =
      (dir.empty() ? "" : Format("env MUSTER_DIR={} ", ShellQuote(Resolve(here, dir)))) + ShellQuote(program);
  // The server is that command, on this machine, with a new key each time.
  return std::vector<std::pair<std::string, std::string>>{
      {"ProxyCommand", ReplaceAll(proxy, "%", "%%") + " ssh --proxy '%n'"},
      {"StrictHostKeyChecking", "no"},
      {"UserKnownHostsFile", "/dev/null"},
      {"LogLevel", "ERROR"}};
}

// Finds the replica, and then becomes the SSH server for it. A job's name may have dots too.
Result<int> Proxy(std::string host) {
  if (host.ends_with(kHostSuffix)) host.resize(host.size() - kHostSuffix.size());
  MUSTER_ASSIGN(client::Client client, Connect());
  ParsedFlags choice;
  auto job = client::GetJob(client, host, client::Detail::kBrief);
  if (const size_t dot = host.find('.'); IsMissing(job) && dot != std::string::npos) {
    choice.given.push_back({"replica", host.substr(0, dot)});
    if (auto other = client::GetJob(client, host.substr(dot + 1), client::Detail::kBrief); other.ok())
      job = std::move(other);
  }
  MUSTER_TRY(job);
  MUSTER_TRY(ExpectOwnJob(client, *job));
  MUSTER_ASSIGN(const pb::Job running, FindRunningJob(client, job->id()));
  MUSTER_ASSIGN(const uint32_t position, ChooseReplica(running, choice));
  MUSTER_ASSIGN(const std::string server, SiblingProgram("muster-ssh"));
  std::vector<std::string> args = {server, running.id(), std::to_string(position)};
  execv(server.c_str(), ToArgv(args).data());
  return SystemError("cannot run " + server);
}

std::vector<Flag> JobSshFlags() {
  return {ReplicaFlag(),
          {.name = "forward",
           .letter = 'L',
           .value = "PORT:HOST:PORT",
           .help = "Forward a local port, as ssh does; may be repeated"},
          {.name = "socks", .letter = 'D', .value = "PORT", .help = "Open a SOCKS proxy on this local port"},
          {.name = "no-command", .letter = 'N', .help = "Only forward"},
          {.name = "pty", .letter = 't', .help = "Give the command a terminal"},
          {.name = "proxy",
           .value = "HOST",
           .help = "Speak SSH on stdin and stdout, as the lines of `muster ssh-config` have it do"},
          {.name = "within", .help = "Take ssh's own arguments, as the `ssh` inside a job has it do"}};
}

Result<int> JobSsh(const ParsedFlags& given) {
  if (given.Has("proxy")) return Proxy(given.Value("proxy"));
  if (given.Has("within")) return RunPeerSsh(given.words);
  if (given.words.empty()) return Invalid("no job is named", "write `muster ssh JOB [COMMAND]`");
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, FindRunningJob(client, given.words[0]));
  MUSTER_TRY(ExpectOwnJob(client, job));
  MUSTER_ASSIGN(const uint32_t position, ChooseReplica(job, given));
  MUSTER_ASSIGN(const auto options, SshOptions());
  std::vector<std::string> args;
  for (const auto& [name, value] : options) args.push_back(Format("-o{}={}", name, value));
  for (const ParsedFlags::Given& flag : given.given) {
    if (flag.name == "forward" || flag.name == "socks")
      args.push_back((flag.name == "socks" ? "-D" : "-L") + flag.value);
    if (flag.name == "no-command" || flag.name == "pty") args.emplace_back(flag.name == "pty" ? "-t" : "-N");
  }
  args.insert(args.end(), {"--", Format("{}.{}{}", job.replicas(static_cast<int>(position)).name(), job.id(),
                                        kHostSuffix)});
  const bool has_dashes = given.words.size() > 1 && given.words[1] == "--";
  args.insert(args.end(), given.words.begin() + (has_dashes ? 2 : 1), given.words.end());
  return ExecSsh(std::move(args));
}

Result<int> PrintSshConfig(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(const auto options, SshOptions());
  pb::SshConfig config;
  config.set_text(Format("Host *{}\n", kHostSuffix));
  for (const auto& [name, value] : options) *config.mutable_text() += Format("  {} {}\n", name, value);
  given.Has("json") ? PrintJson(config) : Print(config.text());
  return 0;
}

}  // namespace

std::vector<Command> JobSshCommands() {
  return {{.name = "ssh",
           .summary = "Log in to a running job with SSH, or run a command there",
           .usage = {"[OPTIONS] JOB [COMMAND]"},
           .flags = JobSshFlags,
           .run = JobSsh,
           .details = "It needs OpenSSH's client here, and no keys, sshd or open port anywhere.",
           .order = FlagOrder::kBeforeWords,
           .exits_as_job = true},
          {.name = "ssh-config",
           .summary = "Print the lines that make jobs hosts for ssh, scp, rsync and VS Code",
           .usage = {"[OPTIONS]"},
           .run = PrintSshConfig,
           .details = "JOB.muster and REPLICA.JOB.muster are then hosts.\n\n  muster ssh-config >> "
                      "~/.ssh/config\n  rsync -a data/ 17.muster:data/"}};
}

}  // namespace muster::cli
