#include "scheduler/daemon/restore.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/net/event_loop.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "scheduler/engine/engine.h"
#include "scheduler/tuning/study.h"

namespace muster::server {
namespace {

constexpr uint64_t kSkippedJobs = 100'000;

// The store that is being replaced may well be unreadable, and the logs gone.
uint64_t HighestJobSeen(const std::string& state_dir) {
  uint64_t highest = 0;
  if (const auto names = ListDir(state_dir + "/logs"); names.ok()) {
    for (const std::string& name : *names) highest = std::max(highest, ParseDigits(name).value_or(0));
  }
  const auto store = store::Store::Open(state_dir + "/store", {.migrate = false});
  const auto cluster = store.ok() ? store->Cluster() : store.error();
  return std::max(highest, cluster.ok() ? cluster->last_job() : 0);
}

// They may have run more trials since the backup.
Status StopExperiments(const store::Store& store, int64_t now_micros, std::vector<pb::Record>& records) {
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, store.ExperimentIds(0, SIZE_MAX));
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(pb::ExperimentRecord record, store.Experiment(id));
    MUSTER_ASSIGN(std::vector<pb::TrialRecord> trials, store.Trials(id, 0, SIZE_MAX));
    tuning::Study study(std::move(record), std::move(trials));
    study.WindDown(pb::ExperimentState::STOPPED,
                   Format("stopped by a restore; `muster tune update {}` lets it go on", id));
    std::ranges::move(study.TakeEffects(now_micros).records, std::back_inserter(records));
  }
  return {};
}

}  // namespace

Status BeginEpoch(store::Store& store, const core::Settings& settings, uint64_t highest_job, core::Now now) {
  MUSTER_ASSIGN(core::Snapshot snapshot, LoadSnapshot(store, now.wall_micros));
  const uint64_t highest = std::max(snapshot.cluster.last_job(), highest_job);
  core::Core core(settings, std::move(snapshot), 0, now);
  // The clock makes the epoch rise even if one backup is restored twice.
  MUSTER_TRY(core.Apply(core::Restored{static_cast<uint64_t>(now.wall_micros / 1'000'000),
                                       (highest / kSkippedJobs + 2) * kSkippedJobs},
                        now));
  core.Plan(now, 0);
  std::vector<pb::Record> records = core.TakeEffects().records;
  records.emplace(records.begin())->set_events_dropped(true);
  MUSTER_TRY(StopExperiments(store, now.wall_micros, records));
  return store.Commit(records);
}

Status Restore(const Config& config, const std::string& backup_dir) {
  if (access(backup_dir.c_str(), R_OK | X_OK) != 0 && errno == EACCES) {
    const std::string user = LookUpAccount(geteuid()).name;
    return Error{ErrorCode::kDenied, Format("the scheduler's user, {}, cannot read {}", user, backup_dir),
                 Format("move it below /var/backups/muster, and run `chown -R {}:` on it", user)};
  }
  const std::string store = config.state_dir + "/store";
  const std::string spare = Format("{}.replaced-{}", store, WallMicros());
  const auto prepare = [&]() -> Status {
    {
      MUSTER_ASSIGN(store::Store restored, store::RestoreBackup(backup_dir, spare));
      MUSTER_TRY(BeginEpoch(restored, config.core, HighestJobSeen(config.state_dir),
                            {net::MonotonicNow(), WallMicros()}));
    }
    MUSTER_TRY(MakeDirs(store));
    if (renameat2(AT_FDCWD, spare.c_str(), AT_FDCWD, store.c_str(), RENAME_EXCHANGE) != 0) {
      return SystemError("cannot replace " + store);
    }
    return {};
  };
  if (Status swapped = prepare(); !swapped.ok()) {
    (void)RemoveTree(spare);
    return swapped;
  }
  log::Info("restored from {}; the store that was replaced is in {}", backup_dir, spare);
  return SyncDir(config.state_dir);
}

}  // namespace muster::server
