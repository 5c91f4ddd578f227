// The commands that set up other hosts.
#include <algorithm>

#include "client/cli/admin/commands.h"
#include "client/cli/admin/ssh_run.h"
#include "client/host/setup.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

Result<std::vector<std::string>> NamedHosts(const ParsedFlags& given) {
  if (given.words.empty()) return Invalid("no host is named", "write, for example, 'gpu[01-06]'");
  return ExpandHostList(Join(given.words, ","));
}

Status AddressScheduler(const ParsedFlags& given, const Headquarters& home, pb::SshOrder& order) {
  MUSTER_ASSIGN(net::HostPort address, net::ParseHostPort(home.cluster.url()));
  const client::Endpoint& endpoint = home.client.endpoint();
  if (net::IsLoopback(address.host) && !given.Has("scheduler")) {
    return Error{ErrorCode::kConflict,
                 "this scheduler listens only on " + address.Text() + ", which no other host can reach",
                 endpoint.local_dir.empty()
                     ? "change `listen` in its configuration"
                     : "run `muster down`, and make a real cluster with `sudo muster admin init`"};
  }
  if (given.Has("scheduler")) {
    MUSTER_ASSIGN(address, net::ParseHostPort(given.Value("scheduler")));
  } else if (endpoint.socket.empty()) {
    MUSTER_ASSIGN(address, net::ParseHostPort(home.client.place()));
  } else if (address.host == "0.0.0.0" || address.host == "::") {
    address.host.clear();
  }
  order.set_scheduler_host(Printable(address.host));
  order.set_scheduler_port(address.port);
  order.set_own_address(net::OwnAddress());
  return {};
}

// Its agent has said that it is connected. This is the scheduler's word.
Status CheckArrival(Headquarters& home, const std::string& host, const pb::HostSetup& setup) {
  if (setup.cluster_id() != home.cluster.id())
    return Error{ErrorCode::kConflict, "it is a node of another cluster"};
  MUSTER_ASSIGN(const pb::ListNodesResponse listing, client::ListAllNodes(home.client));
  const auto node = std::ranges::find(listing.nodes(), setup.node(), &pb::Node::name);
  if (node == listing.nodes().end() || node->state() == pb::NodeState::DOWN ||
      node->state() == pb::NodeState::UNREACHABLE) {
    return Error{ErrorCode::kFailed, "its agent connected, and has gone again",
                 "see `journalctl -u muster-agent` there"};
  }
  Note(Format("{}: node {} is {}, with {}, {} and agent {}", host, node->name(),
              Lower(pb::NodeState::Value_Name(node->state())), Count(node->cpus(), "CPU"),
              Count(node->gpus_size(), "GPU"), node->version()));
  return {};
}

Result<int> AddNodes(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> hosts, NamedHosts(given));
  MUSTER_ASSIGN(Headquarters home, ConnectAsAdmin());
  SshRun ssh_run;
  MUSTER_TRY(ssh_run.Plan(given, hosts, home.nodes));
  MUSTER_ASSIGN(pb::SshOrder common, OfferPrograms(home.cluster, pb::SshOrder::ADD));
  MUSTER_TRY(AddressScheduler(given, home, common));
  if (given.Has("submit-only")) common.add_options("--submit-only");

  pb::CreateTokenRequest request;
  request.set_join(true);
  request.set_note("node add");
  request.set_ttl_s(
      static_cast<uint32_t>(std::clamp<int64_t>(ssh_run.Longest().count() / 1000, 3600, 86400)));
  MUSTER_ASSIGN(const pb::Token token, home.client.Call<pb::Token>("CreateToken", request));
  common.set_token(token.token());
  const Status ran = ssh_run.Run(
      [&](pb::SshOrder& order) {
        order.MergeFrom(common);
        if (!net::IsIpAddress(order.host()))
          order.add_options("--name=" + std::string(Split(order.host(), '.').at(0)));
      },
      std::bind_front(CheckArrival, std::ref(home)));
  pb::RevokeTokenRequest revoke;
  revoke.set_id(token.id());
  if (const auto revoked = home.client.Call<pb::Token>("RevokeToken", revoke); !revoked.ok()) {
    Warn(revoked.error().At("cannot revoke the join token " + token.id()).Line());
  }
  MUSTER_TRY(ran);
  return ssh_run.Conclude(given, "added");
}

Result<int> UpgradeNodes(const ParsedFlags& given) {
  if (given.Has("all") != given.words.empty()) return Invalid("name hosts, or give --all");
  MUSTER_ASSIGN(std::vector<std::string> hosts,
                given.Has("all") ? std::vector<std::string>() : NamedHosts(given));
  MUSTER_ASSIGN(Headquarters home, ConnectAsAdmin());
  MUSTER_ASSIGN(const pb::SshOrder common, OfferPrograms(home.cluster, pb::SshOrder::UPGRADE));
  for (const pb::Node& node : home.nodes.nodes()) {
    if (given.Has("all") && node.version() != kVersion) hosts.push_back(node.name());
  }
  if (hosts.empty()) Note(Format("all nodes have {}", kVersion));
  SshRun ssh_run;
  MUSTER_TRY(ssh_run.Plan(given, hosts, home.nodes));
  MUSTER_TRY(ssh_run.Run([&](pb::SshOrder& order) { order.MergeFrom(common); },
                         std::bind_front(CheckArrival, std::ref(home))));
  return ssh_run.Conclude(given, "upgraded");
}

Status TakeOut(Headquarters& home, const std::string& host, const pb::HostSetup& setup) {
  if (!setup.cluster_id().empty() && setup.cluster_id() != home.cluster.id()) {
    return Error{ErrorCode::kConflict, "it is a node of another cluster",
                 "`muster node leave` on it takes it out of that"};
  }
  // A host that was wiped no longer knows its name.
  pb::RemoveNodeRequest request;
  request.set_node(setup.node().empty() ? host : setup.node());
  const auto removed = home.client.Change<pb::Node>("RemoveNode", request);
  if (removed.ok()) Note(Format("{}: node {} is removed", host, request.node()));
  return removed.ok() || IsMissing(removed) ? Status() : removed.error();
}

}  // namespace

// A node leaves the cluster only once its host is known to answer.
Result<int> UninstallNodes(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::vector<std::string> hosts, NamedHosts(given));
  MUSTER_ASSIGN(Headquarters home, ConnectAsAdmin());
  SshRun ssh_run;
  MUSTER_TRY(ssh_run.Plan(given, hosts, home.nodes));
  MUSTER_TRY(ssh_run.Run([](pb::SshOrder& order) { order.set_action(pb::SshOrder::IDENTIFY); },
                         std::bind_front(TakeOut, std::ref(home))));
  MUSTER_TRY(ssh_run.Run([](pb::SshOrder& order) { order.set_action(pb::SshOrder::UNINSTALL); },
                         [](const auto&, const auto&) { return Status(); }));
  return ssh_run.Conclude(given, "uninstalled");
}

std::vector<Command> SshCommands() {
  return {
      {.name = "node add",
       .summary = "Install Muster on hosts over SSH, and make them nodes",
       .usage = {"[OPTIONS] [USER@]HOST..."},
       .flags =
           [] {
             std::vector<Flag> flags = SshFlags();
             flags.push_back({.name = "scheduler",
                              .value = "HOST[:PORT]",
                              .help = "Where they reach the scheduler (default: where they see this host)"});
             flags.push_back(SubmitOnlyFlag());
             return flags;
           },
       .run = AddNodes,
       .details =
           "HOST may be a list, such as 'gpu[01-06]'. Each node is named after it, up to the first dot. It\n"
           "is safe to repeat, and one host's failure does not stop the others."},
      {.name = "node upgrade",
       .summary = "Bring nodes to this release over SSH, while their jobs run on",
       .usage = {"[OPTIONS] [USER@]HOST...", "[OPTIONS] --all"},
       .flags =
           [] {
             std::vector<Flag> flags = SshFlags();
             flags.push_back({.name = "all", .letter = 'a', .help = "Every node that has another release"});
             return flags;
           },
       .run = UpgradeNodes,
       .details = "Upgrade the scheduler first."}};
}

}  // namespace muster::cli
