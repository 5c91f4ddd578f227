// The commands that add and remove standby schedulers over SSH.
#include <unistd.h>

#include <algorithm>

#include "client/cli/admin/commands.h"
#include "client/cli/admin/ssh_run.h"
#include "client/host/member.h"
#include "client/host/setup.h"
#include "client/requests/members.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "common/proto/json.h"
#include "jobspec/model/hostlist.h"

namespace muster::cli {
namespace {

// A member, and how SSH reaches it.
struct MemberHost {
  pb::Member member;
  // As [USER@]HOST. Empty for this host, if root runs the command.
  std::string login;

  [[nodiscard]] std::string host() const { return login.substr(login.rfind('@') + 1); }
};

// The members' hosts, and the work on them.
class MemberHosts {
 public:
  // Does on this host what the order does on another.
  using Here = std::function<Result<pb::HostSetup>(const pb::SshOrder&)>;

  Status Plan(const ParsedFlags& given);
  // `order_for` leaves the action unset for a member that is to be skipped. A host's failure is printed.
  Status Run(const std::function<void(const pb::Member&, pb::SshOrder&)>& order_for, const Here& here,
             const std::function<Status(MemberHost&, const pb::HostSetup&)>& check = {});
  [[nodiscard]] bool has_failed() const { return ssh_.has_failed(); }

  // The leader comes first.
  std::vector<MemberHost> all;

 private:
  SshRun ssh_;
};

Status MemberHosts::Plan(const ParsedFlags& given) {
  pb::ListNodesResponse addresses;
  std::vector<std::string> logins;
  for (MemberHost& each : all) {
    if (geteuid() == 0 && net::InterfaceOf(each.member.address()).ok()) each.login.clear();
    if (each.login.empty()) continue;
    logins.push_back(each.login);
    addresses.add_nodes()->set_name(each.host());
    addresses.mutable_nodes()->rbegin()->set_address(each.member.address());
  }
  return ssh_.Plan(given, logins, addresses);
}

Status MemberHosts::Run(const std::function<void(const pb::Member&, pb::SshOrder&)>& order_for,
                        const Here& here,
                        const std::function<Status(MemberHost&, const pb::HostSetup&)>& check) {
  const auto find = [&](const std::string& host) -> MemberHost& {
    return *std::ranges::find(all, host, &MemberHost::host);
  };
  MUSTER_TRY(ssh_.Run([&](pb::SshOrder& order) { order_for(find(order.host()).member, order); },
                      [&](const std::string& host, const pb::HostSetup& done) {
                        return check ? check(find(host), done) : Status();
                      }));
  for (MemberHost& each : all) {
    pb::SshOrder order;
    if (each.login.empty()) order_for(each.member, order);
    if (order.action() == pb::SshOrder::UNKNOWN) continue;
    MUSTER_ASSIGN(const pb::HostSetup done, here(order));
    for (const std::string& note : done.notes()) Warn(note);
    if (check) MUSTER_TRY(check(each, done));
  }
  return {};
}

Status CheckIsNotLocal(const Headquarters& home) {
  if (home.client.endpoint().local_dir.empty()) return {};
  return Invalid("this is a local cluster",
                 "`muster up --schedulers 3` gives it standbys, and `--schedulers 1` takes them away");
}

std::vector<MemberHost> PresentMembers(const pb::Cluster& cluster) {
  std::vector<MemberHost> hosts;
  for (const pb::MemberStatus& status : cluster.members()) {
    MemberHost& host = *hosts.insert(status.role() == pb::MemberStatus::LEADER ? hosts.begin() : hosts.end(),
                                     {{}, status.name()});
    host.member.set_name(status.name());
    host.member.set_address(status.address());
    host.member.set_witness(status.role() == pb::MemberStatus::WITNESS);
  }
  return hosts;
}

Result<MemberHost> OnlyScheduler(const ParsedFlags& given, Headquarters& home) {
  MUSTER_ASSIGN(net::HostPort address, host::PublicAddress(home.cluster.url()));
  const std::string named = given.Has("scheduler")                  ? given.Value("scheduler")
                            : home.client.endpoint().socket.empty() ? home.client.place()
                                                                    : address.Text();
  MUSTER_ASSIGN(address, net::ParseHostPort(named));
  const std::vector<std::string> found = net::AddressesOf(address.host, std::chrono::seconds(5));
  const auto usable = std::ranges::find_if_not(found, net::IsLoopback);
  if (usable == found.end() || home.client.endpoint().socket == client::kAgentSocket) {
    return Invalid(
        "cannot tell where other hosts reach the scheduler",
        "run this on its host, with its IP address as --scheduler; it must not listen on loopback alone");
  }
  MemberHost leader{{}, net::InterfaceOf(*usable).ok() ? HostName() : address.host};
  leader.member.set_address(*usable);
  leader.member.set_name(net::IsIpAddress(leader.login) ? leader.login
                                                        : std::string(Split(leader.login, '.')[0]));
  return leader;
}

Status AddNamed(const std::vector<std::string>& lists, bool are_witnesses, const pb::ListNodesResponse& nodes,
                std::vector<MemberHost>& all) {
  if (lists.empty()) return {};
  MUSTER_ASSIGN(const std::vector<std::string> logins, ExpandHostList(Join(lists, ",")));
  for (const std::string& login : logins) {
    MemberHost named{{}, login};
    const std::string name = net::IsIpAddress(named.host()) ? ReplaceAll(named.host(), ":", "-")
                                                            : std::string(Split(named.host(), '.')[0]);
    named.member.set_name(name);
    if (const auto node = std::ranges::find(nodes.nodes(), name, &pb::Node::name);
        node != nodes.nodes().end())
      named.member.set_address(node->address());
    auto known = std::ranges::find_if(all, [&](const MemberHost& each) {
      return each.member.name() == name || each.member.address() == named.host();
    });
    if (known == all.end()) known = all.insert(all.end(), named);
    known->login = login;
    known->member.set_witness(are_witnesses);
  }
  return {};
}

Result<pb::Invitations> InviteAll(Headquarters& home, const std::vector<MemberHost>& all, bool only_checks) {
  MUSTER_ASSIGN(const net::HostPort api, net::ParseHostPort(home.cluster.url()));
  pb::InviteMembersRequest request;
  request.set_check(only_checks);
  request.set_founder(all[0].member.name());
  for (const MemberHost& each : all) (*request.add_members() = each.member).set_port(api.port);
  return home.client.Call<pb::Invitations>("InviteMembers", request);
}

Status PrepareAll(Headquarters& home, MemberHosts& hosts) {
  constexpr int64_t kLargestClockErrorS = 30;
  MUSTER_ASSIGN(pb::SshOrder common, OfferPrograms(home.cluster, pb::SshOrder::PREPARE_MEMBER));
  common.set_scheduler_host(hosts.all[0].member.address());
  // Each less this host's.
  std::map<std::string, int64_t> clocks;
  MUSTER_TRY(hosts.Run([&](const pb::Member&, pb::SshOrder& order) { order.MergeFrom(common); },
                       [](const pb::SshOrder& order) { return host::PrepareMember(order.scheduler_host()); },
                       [&](MemberHost& host, const pb::HostSetup& done) {
                         if (&host != hosts.all.data()) host.member.set_address(done.address());
                         clocks[host.member.name()] = done.clock_s() - WallMicros() / 1'000'000;
                         return Status();
                       }));
  if (hosts.has_failed())
    return Error{ErrorCode::kFailed, "not all hosts are ready, so the cluster is as it was",
                 "it is safe to run this again"};
  for (const auto& [name, clock] : clocks) {
    const int64_t error = std::abs(clock - clocks.at(hosts.all[0].member.name()));
    if (error <= kLargestClockErrorS) continue;
    return Error{
        ErrorCode::kConflict,
        Format("the clock of {} is {} off the leader's", name, FormatDuration(std::chrono::seconds(error))),
        "run NTP on both; after a takeover, tokens and reservations would end at wrong times"};
  }
  return {};
}

Status JoinAll(MemberHosts& hosts, const pb::Invitations& invitations) {
  // It travels in one packet to muster-ssh.
  constexpr size_t kMaxInvitationBytes = 128 << 10;
  std::map<std::string, std::string> by_name;
  for (const pb::Invitation& each : invitations.invitations()) {
    const std::string& json = by_name[each.membership().own_name()] = ToJson(each, JsonStyle::kOneLine);
    if (json.size() > kMaxInvitationBytes)
      return Invalid("the scheduler's configuration is too large to send along",
                     "use `muster admin standby invite`");
  }
  const auto join_here = [](const pb::SshOrder& order) -> Result<pb::HostSetup> {
    pb::Invitation invitation;
    MUSTER_TRY(FromJson(order.token(), invitation));
    return host::JoinMembers(invitation);
  };
  for (const bool is_leaders_turn : {false, true}) {
    const auto order_for = [&](const pb::Member& member, pb::SshOrder& order) {
      if ((member.name() == hosts.all[0].member.name()) != is_leaders_turn) return;
      order.set_action(pb::SshOrder::JOIN_MEMBER);
      order.set_token(by_name.at(member.name()));
    };
    MUSTER_TRY(hosts.Run(order_for, join_here));
    if (hosts.has_failed())
      return Error{ErrorCode::kFailed, "not all hosts have joined, so the scheduler runs alone",
                   "it is safe to run this again"};
  }
  return {};
}

Result<int> AddStandbys(const ParsedFlags& given) {
  if (given.words.empty() && !given.Has("witness"))
    return Invalid("no host is named", "write, for example: muster admin standby add head2 --witness gpu01");
  MUSTER_ASSIGN(Headquarters home, ConnectAsAdmin());
  MUSTER_TRY(CheckIsNotLocal(home));
  home.client.OnOutage([] {});
  MemberHosts hosts;
  const std::vector<MemberHost> present = hosts.all = PresentMembers(home.cluster);
  if (present.empty()) {
    MUSTER_ASSIGN(hosts.all.emplace_back(), OnlyScheduler(given, home));
  }
  MUSTER_TRY(AddNamed(given.words, false, home.nodes, hosts.all));
  MUSTER_TRY(AddNamed(given.List("witness"), true, home.nodes, hosts.all));
  const auto is_witness = [](const MemberHost& each) { return each.member.witness(); };
  if (client::AreMembersWell(home.cluster) &&
      std::ranges::equal(present, hosts.all, {}, is_witness, is_witness)) {
    Note("these are members already, and all is well with them");
    ShowMembers(given, home.cluster);
    return 0;
  }
  MUSTER_TRY(InviteAll(home, hosts.all, true));
  MUSTER_TRY(hosts.Plan(given));
  MUSTER_TRY(PrepareAll(home, hosts));
  MUSTER_ASSIGN(const pb::Invitations invitations, InviteAll(home, hosts.all, false));
  if (!present.empty()) MUSTER_TRY(client::EndReplication(home.client, present[0].member.name()));
  MUSTER_TRY(JoinAll(hosts, invitations));
  Note("waiting for the standbys to copy the store, the logs and the files");
  MUSTER_ASSIGN(const Millis timeout,
                given.Has("timeout") ? given.Duration("timeout") : Millis(std::chrono::minutes(5)));
  MUSTER_ASSIGN(const pb::Cluster cluster, client::AwaitMembers(home.client, net::MonotonicNow() + timeout));
  if (cluster.members().empty()) {
    return Error{ErrorCode::kFailed, "the members' etcd did not come up, so the scheduler runs alone",
                 "open the three ports below the scheduler's between them, see `journalctl -u muster-etcd`, "
                 "and run this again"};
  }
  ShowMembers(given, cluster);
  if (client::AreMembersWell(cluster)) return 0;
  Note("not all are in sync yet; `muster admin standby list --wait 1h` follows them");
  return 1;
}

Result<int> RemoveStandbys(const ParsedFlags& given) {
  if (!given.words.empty()) {
    return Invalid(
        "this removes all members but the leader, and takes no host",
        "afterwards, add those that are to be members; `muster admin failover HOST` chooses who stays");
  }
  MUSTER_ASSIGN(Headquarters home, ConnectAsAdmin());
  MUSTER_TRY(CheckIsNotLocal(home));
  home.client.OnOutage([] {});
  MemberHosts hosts;
  hosts.all = PresentMembers(home.cluster);
  if (!hosts.all.empty()) {
    const pb::Member leader = hosts.all[0].member;
    for (const std::string& trouble : client::LeaderOf(home.cluster)->troubles())
      Warn(leader.name() + ": " + trouble);
    if (given.Has("no-ssh")) hosts.all.clear();
    MUSTER_TRY(hosts.Plan(given));
    MUSTER_TRY(client::EndReplication(home.client, leader.name()));
    Note(Format("{} at {} is the only scheduler", leader.name(), leader.address()));
    MUSTER_TRY(hosts.Run(
        [](const pb::Member&, pb::SshOrder& order) { order.set_action(pb::SshOrder::LEAVE_MEMBER); },
        [](const pb::SshOrder&) { return host::LeaveMembers(); }));
  }
  if (home.cluster.members().empty()) Note("this cluster has no standby");
  if (hosts.has_failed())
    Note(
        "those that failed can never lead again, but have the cluster's keys: run `muster admin standby "
        "leave` on them");
  if (given.Has("json")) PrintJson(pb::Cluster(), "members");
  return hosts.has_failed() ? 1 : 0;
}

}  // namespace

std::vector<Command> StandbySshCommands() {
  return {
      {.name = "admin standby add",
       .summary = "Add standby schedulers over SSH, while jobs run on",
       .usage = {"[OPTIONS] [USER@]HOST... [--witness HOST]"},
       .flags =
           [] {
             std::vector<Flag> flags = SshFlags();
             flags.insert(flags.begin(),
                          {{.name = "witness",
                            .value = "HOST",
                            .help = "A member that runs only etcd; any small host, or a node"},
                           {.name = "scheduler",
                            .value = "IP",
                            .help = "Where they reach the present scheduler (default: its main address)"}});
             return flags;
           },
       .run = AddStandbys,
       .details = "With the present scheduler there must be 3 or 5 members. It installs Muster and etcd on "
                  "them, and\n"
                  "needs root on the scheduler's host too, by SSH or sudo. Run again, it mends a member that "
                  "was wiped."},
      {.name = "admin standby remove",
       .summary = "Go back to one scheduler, the present leader",
       .usage = {"[OPTIONS]"},
       .flags =
           [] {
             std::vector<Flag> flags = SshFlags();
             flags.insert(flags.begin(),
                          {.name = "no-ssh",
                           .help = "Leave it to you to run `muster admin standby leave` on each member"});
             return flags;
           },
       .run = RemoveStandbys,
       .details = "The other members delete their copies of the store, its key, the logs and the files."}};
}

}  // namespace muster::cli
