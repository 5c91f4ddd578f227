#include "scheduler/recovery/promotion.h"

#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "scheduler/recovery/restore.h"
#include "scheduler/recovery/stamps.h"
#include "scheduler/replication/etcd_client.h"
#include "scheduler/replication/follower.h"
#include "scheduler/replication/receiver.h"
#include "scheduler/store/rocksdb_database.h"

namespace muster::scheduler {
namespace {

using namespace std::chrono_literals;
using replication::SharedLog;

// Whether a majority of etcd answers. Fails if a leader beats.
Result<bool> HasMajority(SharedLog& log) {
  const auto before = log.Look(std::nullopt, 3s);
  if (!before.ok()) return false;
  std::this_thread::sleep_for(3 * replication::kLongestSilence);
  const auto after = log.Look(std::nullopt, 3s);
  if (!after.ok() || after->beat_revision == before->beat_revision) return after.ok();
  return Error{ErrorCode::kConflict,
               Printable(after->lead.leader()) + " leads, so nothing needs to be promoted",
               "`muster admin failover` moves the lead"};
}

// Returns the last that it saw. Without a majority, the member of etcd on this host may still have some more.
Result<SharedLog::View> CatchUp(SharedLog& log, store::Store& store, bool has_majority) {
  while (true) {
    MUSTER_ASSIGN(SharedLog::View view, log.Look(store.position().index(), 3s, !has_majority));
    if (view.commits.empty()) return view;
    MUSTER_TRY(store.Replay(std::move(view.commits)));
  }
}

}  // namespace

Result<std::vector<std::string>> Promote(const Config& config, bool is_confirmed) {
  MUSTER_ASSIGN(const std::optional<pb::Membership> membership, replication::LoadMembership(config));
  if (!membership)
    return Invalid("this host's scheduler has no standbys, and is none", "there is nothing to promote");
  MUSTER_TRY(replication::AdoptStoreCopy(config));
  if (!Exists(config.StoreDir() + "/CURRENT")) {
    return Invalid("this host has no copy of the store",
                   "promote another scheduler; if none is left, run `muster admin standby leave` and `muster "
                   "admin restore`");
  }
  MUSTER_ASSIGN(std::unique_ptr<store::Database> db, store::OpenRocksDb(config.StoreDir()));
  MUSTER_ASSIGN(store::Store store,
                store::Store::OpenToFollow(std::move(db), config.StoreDir(), config.key_dir));
  MUSTER_ASSIGN(const net::TlsContext tls, replication::MemberTls(*membership));
  replication::EtcdClient etcd(*membership, tls);
  SharedLog log(etcd, store.key().bytes);
  MUSTER_ASSIGN(const bool has_majority, HasMajority(log));
  const Result<SharedLog::View> view = CatchUp(log, store, has_majority);
  if (view.ok() && view->lead.ended() && view->lead.leader() != membership->own_name()) {
    return Error{ErrorCode::kConflict, Printable(view->lead.leader()) + " has gone on without this standby",
                 "restore a backup instead"};
  }
  MUSTER_ASSIGN(const pb::ClusterRecord cluster, store.Cluster());
  MUSTER_ASSIGN(const std::string disk, replication::DiskId(config));
  const uint64_t index = store.position().index();
  std::vector<std::string> risks = {
      Format("this host has the cluster up to commit {} and job {}", index, cluster.last_job())};
  if (view.ok() && view->head > index) {
    risks.push_back(Format("it lacks the last {}, which another scheduler may have",
                           Count(view->head - index, "commit")));
  } else if (!has_majority || !view.ok() || view->head < index) {
    risks.emplace_back("what the others acknowledged after this host last heard of them is lost");
  }
  if (risks.size() > 1)
    risks.emplace_back(
        "jobs from that time are unknown, unless they still run; tokens that were revoked and users that "
        "were disabled then are back");
  const std::string& own = membership->own_name();
  if (!view.ok() || !view->lead.in_sync().contains(own) || view->lead.in_sync().at(own) != disk)
    risks.emplace_back(
        "it may lack logs and files; afterwards `muster admin check` names those of the jobs that it knows");
  risks.emplace_back(
      "running jobs run on; waiting jobs are held and experiments stopped, as after a restore");
  risks.emplace_back(
      "if the other members run where this host cannot reach them, there will be two clusters");
  if (!is_confirmed) return risks;
  if (has_majority && view.ok() && view->lead_revision != 0) {
    // So that the others never lead again. A full etcd refuses this, and also refuses them.
    const auto taken = log.TakeOver(*view, own, disk);
    if (taken.ok() && !*taken) return Error{ErrorCode::kConflict, "another scheduler has just taken over"};
    if (taken.ok()) MUSTER_TRY(log.ChangeLead([](pb::Lead& lead) { lead.set_ended(true); }));
  }
  MUSTER_TRY(
      store.Lead(log.term(), {}, config.StoreDir(), {.backup_dir = config.state_dir + "/before-upgrade"}));
  MUSTER_TRY(BeginEpoch(store, config.core, {cluster.epoch() + 1, HighestLoggedJob(config)},
                        {net::MonotonicNow(), WallMicros()}));
  MUSTER_TRY(WriteStamps(config, store.position()));
  MUSTER_TRY(replication::DropMembership(config));
  return risks;
}

}  // namespace muster::scheduler
