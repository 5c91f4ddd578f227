// The commands that show a cluster's schedulers, move the lead, and set up one host as a member.
#include <unistd.h>

#include "client/cli/admin/commands.h"
#include "client/host/member.h"
#include "client/host/run.h"
#include "client/host/setup.h"
#include "client/local/cluster.h"
#include "client/requests/members.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/daemon/member_mark.h"
#include "common/net/event_loop.h"
#include "common/proto/json.h"

namespace muster::cli {
namespace {

Flag SchedulerConfigFlag() {
  return {.name = "config",
          .value = "FILE",
          .help = "For a stopped scheduler that is no systemd service: its configuration"};
}

Result<std::string> RunWithOwnConfig(const ParsedFlags& given, std::vector<std::string> options,
                                     const std::string& input = "") {
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  options.push_back("--config=" + Resolve(here, given.Value("config")));
  return host::RunDaemon("muster-scheduler", options, input);
}

Result<pb::HostSetup> SetupIn(const Result<std::string>& output) {
  MUSTER_TRY(output);
  pb::HostSetup done;
  MUSTER_TRY(FromJson(*output, done));
  return done;
}

Result<int> ShowSetup(const ParsedFlags& given, const Result<pb::HostSetup>& done, const std::string& line) {
  MUSTER_TRY(done);
  if (given.Has("json")) {
    PrintJson(*done);
    return 0;
  }
  Note(line);
  for (const std::string& note : done->notes()) Warn(note);
  return 0;
}

Result<int> ListMembers(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const Millis wait, given.Has("wait") ? given.Duration("wait") : Millis(0));
  MUSTER_ASSIGN(const pb::Cluster cluster, given.Has("wait")
                                               ? client::AwaitMembers(client, net::MonotonicNow() + wait)
                                               : client::AskLeader(client));
  ShowMembers(given, cluster);
  return given.Has("wait") && !client::AreMembersWell(cluster) ? 1 : 0;
}

Result<int> MoveLead(const ParsedFlags& given) {
  if (given.words.size() > 1) return Invalid("name one standby, or none");
  MUSTER_ASSIGN(client::Client client, Connect());
  client.OnOutage([] {});
  pb::FailOverResponse moved;
  MUSTER_ASSIGN(*moved.mutable_leader(), client::FailOver(client, Join(given.words, "")));
  Note(Printable(moved.leader()) + " leads");
  if (given.Has("json")) PrintJson(moved);
  return 0;
}

Result<std::string> RunPromotion(const ParsedFlags& given) {
  std::vector<std::string> options = {"--promote"};
  if (given.Has("force")) options.emplace_back("--force");
  if (given.Has("config")) return RunWithOwnConfig(given, options);
  MUSTER_ASSIGN(const client::Endpoint endpoint, client::FindEndpoint());
  // Asking the scheduler's program would first stop this host's, which may be the leader.
  const auto cluster = client::Client(endpoint).Call<pb::Cluster>(
      "GetCluster", pb::GetClusterRequest(), net::MonotonicNow() + std::chrono::seconds(4));
  if (cluster.ok())
    return Error{ErrorCode::kConflict, "the cluster has a leader, so nothing needs to be promoted",
                 "`muster admin failover` moves the lead"};
  if (endpoint.local_dir.empty() || !Exists(endpoint.local_dir + "/cluster.yaml"))
    return host::RunInPlaceOfScheduler(options);
  MUSTER_ASSIGN(local::Cluster local, local::Cluster::Lock(endpoint.local_dir));
  return local.RunInPlaceOfScheduler(options, given.Has("force"));
}

Result<int> Promote(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  MUSTER_ASSIGN(pb::HostSetup done, SetupIn(RunPromotion(given)));
  done.set_changed(given.Has("force"));
  for (const std::string& risk : done.notes()) Note(risk);
  Note(done.changed()
           ? "this host is now the only scheduler; `muster admin standby add` gives it standbys again"
           : "nothing has changed; once the others are off for good, run this again with --force");
  if (given.Has("json")) PrintJson(done);
  return done.changed() ? 0 : 1;
}

Result<int> Invite(const ParsedFlags& given) {
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_ASSIGN(const net::HostPort own, net::ParseHostPort(cluster.url()));
  pb::InviteMembersRequest request;
  std::vector<std::string> words = given.words;
  for (const std::string& witness : given.List("witness")) words.push_back(witness);
  for (const std::string& word : words) {
    const std::vector<std::string_view> parts = Split(word, '=');
    if (parts.size() != 2) return Invalid(Quoted(word) + " is not a member", "write NAME=IP");
    pb::Member& member = *request.add_members();
    member.set_name(Printable(parts[0]));
    member.set_address(Printable(parts[1]));
    member.set_port(own.port);
    member.set_witness(std::cmp_greater(request.members_size(), given.words.size()));
  }
  if (words.empty()) return Invalid("no member is named", "write NAME=IP for each, the leader first");
  request.set_founder(request.members(0).name());
  MUSTER_ASSIGN(const pb::Invitations all, client.Call<pb::Invitations>("InviteMembers", request));
  if (const pb::MemberStatus* leader = client::LeaderOf(cluster)) {
    if (leader->name() != request.founder())
      return Invalid(Printable(leader->name()) + " leads, and must be named first");
    MUSTER_TRY(client::EndReplication(client, leader->name()));
    Warn(Printable(leader->name()) + " runs without standbys until all have accepted these invitations");
  }
  for (const pb::Invitation& invitation : all.invitations())
    Print(ToJson(invitation, JsonStyle::kOneLine) + "\n");
  return 0;
}

Result<int> JoinAsMember(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  if (given.Has("prepare"))
    return ShowSetup(given, host::PrepareMember(given.Value("prepare")),
                     "this host has the programs and etcd");
  if (isatty(STDIN_FILENO) == 1)
    return Invalid("the invitation is read from stdin", "give it one line of `muster admin standby invite`");
  MUSTER_ASSIGN(const std::string bytes, ReadAll(STDIN_FILENO, size_t{4} << 20));
  MUSTER_ASSIGN(const std::string json, NormalizeTextFile(bytes));
  pb::Invitation invitation;
  // The parser's message would quote the keys.
  if (!FromJson(json, invitation).ok())
    return Invalid("this is not an invitation", "give it one whole line of `muster admin standby invite`");
  const auto done = given.Has("config") ? SetupIn(RunWithOwnConfig(given, {"--join"}, json))
                                        : host::JoinMembers(invitation);
  if (done.ok() && given.Has("config")) {
    if (const Status marked = WriteFile(MemberMark(given.Value("config")), kMemberMarkText); !marked.ok())
      Warn(marked.error().message + "; if this host loses its state, its scheduler will found a new cluster");
  }
  return ShowSetup(given, done, "this host is member " + Printable(invitation.membership().own_name()));
}

Result<int> LeaveAsMember(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  const auto done =
      given.Has("config") ? SetupIn(RunWithOwnConfig(given, {"--leave"})) : host::LeaveMembers();
  if (done.ok() && given.Has("config")) MUSTER_TRY(RemoveTree(MemberMark(given.Value("config"))));
  return ShowSetup(given, done, "this host has left the members");
}

}  // namespace

std::string MembersTable(const pb::Cluster& cluster) {
  Table table({"NAME", "ROLE", "ADDRESS", "RELEASE", "IN SYNC", "LAG", "ETCD"});
  const auto answer = [](bool is_well, const char* yes, const char* no) {
    return is_well ? Table::Cell(yes) : Table::Cell(no, Style::kBad);
  };
  for (const pb::MemberStatus& member : cluster.members()) {
    table.Add({Printable(member.name()), Lower(pb::MemberStatus::Role_Name(member.role())),
               Printable(member.address()), member.version().empty() ? "-" : Printable(member.version()),
               member.role() == pb::MemberStatus::WITNESS ? "-" : answer(member.in_sync(), "yes", "no"),
               member.has_lag() ? std::to_string(member.lag()) : "-",
               answer(member.etcd_healthy(), "up", "down")});
  }
  return table.Text();
}

void ShowMembers(const ParsedFlags& given, const pb::Cluster& cluster) {
  if (given.Has("json")) return PrintJson(cluster, "members");
  if (cluster.members().empty())
    return Note("this cluster has one scheduler; `muster admin standby add` gives it standbys");
  Print(MembersTable(cluster));
  for (const pb::MemberStatus& member : cluster.members()) {
    for (const std::string& trouble : member.troubles()) Warn(member.name() + ": " + trouble);
  }
}

std::vector<Command> StandbyCommands() {
  return {{.name = "admin standby list",
           .summary = "Show the schedulers and witnesses, and how far each standby lags",
           .usage = {"[--wait DURATION]"},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "wait",
                      .value = "DURATION",
                      .help = "Wait this long for all to be in sync, and fail if they are not"}};
               },
           .run = ListMembers},
          {.name = "admin failover",
           .summary = "Have a standby take the lead",
           .usage = {"[HOST]"},
           .run = MoveLead,
           .details = "Jobs run on, and commands wait for the moment that it takes."},
          {.name = "admin promote",
           .summary = "Go on with this scheduler alone, after most members are lost",
           .usage = {"[--force]"},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "force", .help = "Do it; without this, it only says what is at risk"},
                     SchedulerConfigFlag()};
               },
           .run = Promote,
           .details = "Run it as root on the host that is to go on."},
          {.name = "admin standby invite",
           .summary = "Print an invitation for each member, to set them up without SSH",
           .usage = {"LEADER=IP NAME=IP... [--witness NAME=IP]"},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "witness", .value = "NAME=IP", .help = "A member that runs only etcd"}};
               },
           .run = Invite,
           .details = "Give each line to `muster admin standby join` on its host, in their order. They hold "
                      "the cluster's\n"
                      "keys. A cluster that has standbys goes on without those."},
          {.name = "admin standby join",
           .summary = "Make this host a member, with the invitation on stdin",
           .usage = {"[OPTIONS]"},
           .flags =
               [] {
                 return std::vector<Flag>{
                     {.name = "prepare",
                      .value = "IP",
                      .help = "Only install etcd, and find the address that reaches this leader"},
                     SchedulerConfigFlag()};
               },
           .run = JoinAsMember,
           .details = "It takes root, and starts the services."},
          {.name = "admin standby leave",
           .summary = "Take etcd and a standby scheduler off this host",
           .usage = {"[OPTIONS]"},
           .flags = [] { return std::vector<Flag>{SchedulerConfigFlag()}; },
           .run = LeaveAsMember,
           .details = "It takes root. `muster admin standby remove` runs it on all members."}};
}

}  // namespace muster::cli
