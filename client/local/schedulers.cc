#include "client/local/schedulers.h"

#include <unistd.h>

#include "client/host/run.h"
#include "client/requests/members.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/net/event_loop.h"
#include "common/proto/json.h"

namespace muster::local {
namespace {

constexpr Millis kSyncTimeout = std::chrono::minutes(2);

Daemon EtcdDaemon(const std::string& dir, uint32_t index) {
  return {"muster-scheduler", dir, Format("etcd-{}", index),
          Format("{}/{}/replication/etcd", dir, SchedulerName(index)), "--etcd"};
}

class Schedulers {
 public:
  Schedulers(const std::string& dir, const Shape& shape, const std::string& suffix, client::Client& client)
      : dir_(dir), shape_(shape), suffix_(suffix), client_(client) {}

  Status Start();

 private:
  [[nodiscard]] bool Has(uint32_t index, const char* path) const {
    return Exists(Resolve(SchedulerDaemon(dir_, index).state_dir(), path));
  }
  [[nodiscard]] bool IsMember(uint32_t index) const { return Has(index, "replication/membership"); }
  Status Run(Daemon daemon, const std::string& config) const;
  Status RunMembers();
  Result<pb::Cluster> AwaitInSync();
  // Returns the number of the one that is left.
  Result<uint32_t> LeaveOneAlone();
  Status AddStandbysTo(uint32_t founder);

  const std::string& dir_;
  const Shape& shape_;
  const std::string& suffix_;
  client::Client& client_;
};

Status Schedulers::Run(Daemon daemon, const std::string& config) const {
  MUSTER_TRY(daemon.Ensure(config, shape_.config));
  MUSTER_TRY(daemon.AwaitReady());
  return {};
}

Status Schedulers::RunMembers() {
  for (uint32_t index = 0; index < kMaxSchedulers; ++index) {
    if (IsMember(index))
      MUSTER_TRY(Run(EtcdDaemon(dir_, index),
                     Format("state_dir: {}\n", YamlQuote(SchedulerDaemon(dir_, index).state_dir()))));
  }
  for (uint32_t index = 0; index < kMaxSchedulers; ++index) {
    if (IsMember(index))
      MUSTER_TRY(Run(SchedulerDaemon(dir_, index), SchedulerConfig(dir_, shape_, index) + suffix_));
  }
  client_.ExpectScheduler();
  return {};
}

Result<pb::Cluster> Schedulers::AwaitInSync() {
  auto cluster = client::AwaitMembers(client_, net::MonotonicNow() + kSyncTimeout);
  if (!cluster.ok() || client::AreMembersWell(*cluster)) return cluster;
  return Error{ErrorCode::kFailed, "the schedulers did not get in sync",
               Format("see their logs in {}", dir_)};
}

Result<uint32_t> Schedulers::LeaveOneAlone() {
  MUSTER_ASSIGN(pb::Cluster cluster, client_.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  const pb::MemberStatus* leader = client::LeaderOf(cluster);
  uint32_t index = 0;
  while (leader != nullptr && index < shape_.schedulers && SchedulerName(index) != leader->name()) ++index;
  if (index == shape_.schedulers) {
    MUSTER_TRY(AwaitInSync());
    MUSTER_TRY(client::FailOver(client_, SchedulerName(index = 0)));
  }
  MUSTER_TRY(client::EndReplication(client_, SchedulerName(index)));
  return index;
}

Status Schedulers::AddStandbysTo(uint32_t founder) {
  pb::InviteMembersRequest request;
  request.set_founder(SchedulerName(founder));
  for (uint32_t index = 0; index < shape_.schedulers; ++index) {
    pb::Member& member = *request.add_members();
    member.set_name(SchedulerName(index));
    member.set_address(SchedulerAddress(shape_, index).host);
    member.set_port(shape_.port);
  }
  client::Client own({.socket = client::LocalSocket(dir_, founder)});
  MUSTER_ASSIGN(const pb::Invitations all, own.Call<pb::Invitations>("InviteMembers", request));
  for (const pb::Invitation& invitation : all.invitations()) {
    uint32_t index = 0;
    while (SchedulerName(index) != invitation.membership().own_name()) ++index;
    SchedulerDaemon(dir_, index).Stop();
    const std::string config = SchedulerDaemon(dir_, index).state_dir() + ".yaml";
    MUSTER_TRY(WriteFile(config, SchedulerConfig(dir_, shape_, index) + suffix_));
    std::vector<std::string> options = {"--join", "--config", config};
    if (!shape_.config.empty()) options.push_back("--config=" + shape_.config);
    MUSTER_TRY(host::RunDaemon("muster-scheduler", options, ToJson(invitation, JsonStyle::kOneLine)));
  }
  return RunMembers();
}

Status Schedulers::Start() {
  std::optional<uint32_t> alone;
  uint32_t members = 0;
  bool are_those_wanted = true;
  for (uint32_t index = kMaxSchedulers; index-- > 0;) {
    if (!IsMember(index) && Has(index, "store")) alone = index;
    members += IsMember(index) ? 1 : 0;
    are_those_wanted &= IsMember(index) == (index < shape_.schedulers);
  }
  if (!alone && members > 0) {
    MUSTER_TRY(RunMembers());
    if (are_those_wanted) {
      MUSTER_TRY(AwaitInSync());
      return {};
    }
    MUSTER_ASSIGN(alone, LeaveOneAlone());
  }
  const uint32_t founder = alone.value_or(0);
  if (founder >= shape_.schedulers) {
    return Error{ErrorCode::kConflict, SchedulerName(founder) + " has the cluster's store",
                 Format("run `muster up --schedulers {}` first", founder < 3 ? 3 : kMaxSchedulers)};
  }
  for (uint32_t index = 0; index < kMaxSchedulers; ++index) {
    if (index != founder) SchedulerDaemon(dir_, index).Stop();
    EtcdDaemon(dir_, index).Stop(Millis(0));
    if (index < shape_.schedulers) continue;
    MUSTER_TRY(EtcdDaemon(dir_, index).Remove());
    MUSTER_TRY(SchedulerDaemon(dir_, index).Remove());
    unlink(client::LocalSocket(dir_, index).c_str());
  }
  MUSTER_TRY(EtcdDaemon(dir_, founder).Remove());
  MUSTER_TRY(Run(SchedulerDaemon(dir_, founder), SchedulerConfig(dir_, shape_, founder) + suffix_));
  if (shape_.schedulers == 1) return {};
  MUSTER_TRY(AddStandbysTo(founder));
  MUSTER_TRY(AwaitInSync());
  return {};
}

}  // namespace

Daemon SchedulerDaemon(const std::string& dir, uint32_t index) {
  return {"muster-scheduler", dir, SchedulerName(index)};
}

Status StartSchedulers(const std::string& dir, const Shape& shape, const std::string& suffix,
                       client::Client& client, pb::LocalCluster& cluster) {
  MUSTER_TRY(Schedulers(dir, shape, suffix, client).Start());
  MUSTER_ASSIGN(const pb::Cluster about, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  const pb::MemberStatus* leader = client::LeaderOf(about);
  for (uint32_t index = 0; index < shape.schedulers; ++index) {
    pb::LocalCluster::Scheduler& scheduler = *cluster.add_schedulers();
    const bool leads = leader == nullptr || leader->name() == SchedulerName(index);
    scheduler.set_name(SchedulerName(index));
    scheduler.set_pid(SchedulerDaemon(dir, index).pid());
    scheduler.set_url(leader == nullptr ? about.url() : SchedulerAddress(shape, index).Url());
    scheduler.set_role(leads ? "leader" : "standby");
    if (leads) *cluster.mutable_scheduler() = scheduler;
  }
  return {};
}

void StopSchedulers(const std::string& dir) {
  for (uint32_t index = 0; index < kMaxSchedulers; ++index) SchedulerDaemon(dir, index).Stop();
  // The last one would wait for another to take its place.
  for (uint32_t index = 0; index < kMaxSchedulers; ++index) EtcdDaemon(dir, index).Stop(Millis(0));
}

}  // namespace muster::local
