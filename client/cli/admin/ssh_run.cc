#include "client/cli/admin/ssh_run.h"

#include <unistd.h>

#include <algorithm>

#include "client/ssh/prompts.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/net/pki.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxPasswordBytes = 4096;

// muster-ssh runs in another directory.
Result<std::string> FileOption(const ParsedFlags& given, const std::string& name) {
  if (!given.Has(name)) return std::string();
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  std::string path = Resolve(here, given.Value(name));
  if (!IsUtf8(path) || IsDirectory(path) || access(path.c_str(), R_OK) != 0)
    return Invalid("--" + name + ": cannot read " + Quoted(path));
  return path;
}

// A ProxyCommand would hand anything else to a shell.
Status CheckSshName(const std::string& name, std::string_view also) {
  const auto is_allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || also.find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!name.empty() && name.size() <= 253 && name[0] != '-' && std::ranges::all_of(name, is_allowed))
    return {};
  return Invalid(Quoted(name) + " is no name for SSH",
                 "write [USER@]HOST, or a list such as 'gpu[01-06]'; a port goes in --ssh-port");
}

Result<pb::SshOrder> ReadSshOptions(const ParsedFlags& given) {
  pb::SshOrder order;
  order.set_user(given.Value("ssh-user"));
  order.set_accept_new_host_key(given.Has("accept-new-host-keys"));
  MUSTER_ASSIGN(*order.mutable_identity_file(), FileOption(given, "identity"));
  MUSTER_ASSIGN(*order.mutable_config_file(), FileOption(given, "ssh-config"));
  if (given.Has("ssh-port")) {
    MUSTER_ASSIGN(const int64_t port, given.Integer("ssh-port", 1, UINT16_MAX));
    order.set_port(static_cast<uint32_t>(port));
  }
  return order;
}

}  // namespace

Result<Headquarters> ConnectAsAdmin() {
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  if (!cluster.admin()) {
    return Error{ErrorCode::kDenied,
                 "only an administrator may do this, and " + cluster.user() + " is not acting as one",
                 "on the scheduler's host, run: sudo muster admin init --admin " + cluster.user()};
  }
  MUSTER_ASSIGN(pb::ListNodesResponse nodes, client::ListAllNodes(client));
  return Headquarters{std::move(client), std::move(cluster), std::move(nodes)};
}

Result<pb::SshOrder> OfferPrograms(const pb::Cluster& cluster, pb::SshOrder::Action action) {
  if (const auto order = CompareVersions(kVersion, cluster.version()); order != 0) {
    return Error{
        ErrorCode::kConflict,
        Format("these programs are {}, and the scheduler is {}", kVersion, Printable(cluster.version())),
        order > 0 ? "upgrade the scheduler first" : "use the `muster` of the scheduler's release"};
  }
  pb::SshOrder order;
  order.set_action(action);
  std::vector<const char*> names = {"muster", "muster-agent", "muster-supervisor", "muster-reducer"};
  if (action == pb::SshOrder::PREPARE_MEMBER) names.insert(names.end(), {"muster-scheduler", "muster-ssh"});
  for (const char* name : names) {
    pb::SshOrder::Program& program = *order.add_programs();
    MUSTER_ASSIGN(*program.mutable_path(), SiblingProgram(name));
    MUSTER_ASSIGN(const std::string bytes, ReadFile(program.path(), size_t{2} << 30));
    program.set_sha256(net::Sha256(bytes));
  }
  return order;
}

std::vector<Flag> SshFlags() {
  return {{.name = "ssh-user",
           .letter = 'l',
           .value = "NAME",
           .help = "Root, or a user with sudo (default: as for ssh)"},
          {.name = "ssh-port", .value = "PORT", .help = "The hosts' SSH port"},
          {.name = "identity",
           .letter = 'i',
           .value = "FILE",
           .help = "A private key, beside ssh-agent's and the usual ones"},
          {.name = "ssh-config", .letter = 'F', .value = "FILE", .help = "In place of ~/.ssh/config"},
          {.name = "accept-new-host-keys",
           .help = "Add unknown hosts to known_hosts; a changed key is always refused"},
          {.name = "sudo-password-file",
           .value = "FILE",
           .help = "Its first line is sudo's password (default: ask, on a terminal)"},
          {.name = "parallel", .value = "N", .help = "Hosts at a time (default: 32)"},
          {.name = "timeout", .value = "DURATION", .help = "For each host (default: 5m)"}};
}

Status SshRun::Plan(const ParsedFlags& given, const std::vector<std::string>& hosts,
                    const pb::ListNodesResponse& nodes) {
  fleet_.ask = [this](const std::string& prompt) { return Ask(prompt); };
  fleet_.on_progress = [](const std::string& host, const std::string& text) { Note(host + ": " + text); };
  if (given.Has("parallel")) {
    MUSTER_ASSIGN(fleet_.parallel, given.Integer("parallel", 1, 256));
  }
  if (given.Has("timeout")) {
    MUSTER_ASSIGN(fleet_.timeout, given.Duration("timeout"));
  }
  if (given.Has("sudo-password-file")) {
    MUSTER_ASSIGN(const std::string bytes, ReadFile(given.Value("sudo-password-file"), kMaxPasswordBytes));
    MUSTER_ASSIGN(const std::string text, NormalizeTextFile(bytes));
    answers_[ssh::kSudoPrompt] = text.substr(0, text.find('\n'));
  }
  MUSTER_ASSIGN(const pb::SshOrder common, ReadSshOptions(given));
  for (const std::string& name : hosts) {
    pb::SshOrder order = common;
    const size_t at = name.rfind('@');
    order.set_host(name.substr(at + 1));
    if (at != std::string::npos) order.set_user(name.substr(0, at));
    MUSTER_TRY(CheckSshName(order.host(), net::IsIpAddress(order.host()) ? ".:" : "._-"));
    if (!order.user().empty()) MUSTER_TRY(CheckSshName(order.user(), "._-@"));
    if (std::ranges::count(orders_, order.host(), &pb::SshOrder::host) != 0) continue;
    const auto node = std::ranges::find(nodes.nodes(), order.host(), &pb::Node::name);
    if (node != nodes.nodes().end()) order.set_fallback_address(node->address());
    outcomes_.add_hosts()->set_host(order.host());
    orders_.push_back(std::move(order));
  }
  return {};
}

Status SshRun::Run(const std::function<void(pb::SshOrder&)>& complete,
                   const std::function<Status(const std::string&, const pb::HostSetup&)>& check) {
  std::vector<pb::SshOrder> orders;
  std::vector<pb::HostOutcome*> outcomes;
  for (int i = 0; i < outcomes_.hosts_size(); ++i) {
    if (outcomes_.hosts(i).has_error()) continue;
    complete(orders.emplace_back(orders_[i]));
    if (orders.back().action() == pb::SshOrder::UNKNOWN) {
      orders.pop_back();
      continue;
    }
    outcomes.push_back(outcomes_.mutable_hosts(i));
  }
  return fleet_.Run(orders, [&](size_t i, const Result<pb::HostSetup>& setup) {
    pb::HostOutcome& outcome = *outcomes[i];
    const Status status = setup.ok() ? check(outcome.host(), *setup) : setup.error();
    outcome.set_ok(status.ok());
    if (setup.ok()) {
      if (!setup->node().empty()) outcome.set_node(setup->node());
      outcome.set_changed(setup->changed());
      *outcome.mutable_notes() = setup->notes();
    }
    for (const std::string& note : outcome.notes()) Warn(outcome.host() + ": " + note);
    if (status.ok()) return;
    outcome.set_error(Printable(status.error().message));
    if (!status.error().hint.empty()) outcome.set_hint(Printable(status.error().hint));
    Report(status.error().At(outcome.host()));
  });
}

bool SshRun::has_failed() const {
  return std::ranges::any_of(outcomes_.hosts(), &pb::HostOutcome::has_error);
}

Millis SshRun::Longest() const {
  return fleet_.timeout * static_cast<int64_t>(orders_.size() / fleet_.parallel + 1);
}

int SshRun::Conclude(const ParsedFlags& given, const std::string& done) const {
  std::vector<std::string> changed;
  std::vector<std::string> unchanged;
  std::vector<std::string> failed;
  for (const pb::HostOutcome& outcome : outcomes_.hosts()) {
    if (!outcome.ok()) failed.push_back(outcome.host());
    if (outcome.ok()) (outcome.changed() ? changed : unchanged).push_back(outcome.host());
  }
  if (!changed.empty()) Note(done + ": " + CompressHostList(changed));
  if (!unchanged.empty()) Note("nothing to change on: " + CompressHostList(unchanged));
  if (!failed.empty()) Note("failed: " + CompressHostList(failed) + "; it is safe to run this again");
  if (given.Has("json")) PrintJson(outcomes_, "hosts");
  return failed.empty() ? 0 : 1;
}

std::optional<std::string> SshRun::Ask(const std::string& prompt) {
  const auto [answer, is_new] = answers_.try_emplace(prompt);
  if (!is_new || isatty(STDIN_FILENO) != 1) return answer->second;
  if (const auto line = ReadHidden(prompt, kMaxPasswordBytes); line.ok())
    answer->second = line->substr(0, line->size() - 1);
  return answer->second;
}

}  // namespace muster::cli
