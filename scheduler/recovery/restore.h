// Takes the store of a stopped scheduler back in time: to a backup, or to its last commit that is intact. The
// caller holds the state directory's lock. The store that is replaced stays beside the new one, and no file
// or log is deleted.
#pragma once

#include "proto/backup.pb.h"
#include "scheduler/config/config.h"
#include "scheduler/store/store.h"

namespace muster::scheduler {

struct RestoreOrder {
  std::string backup_dir;
  // 0: the newest.
  uint32_t number = 0;
  // What CountRestore returned.
  uint64_t earlier_restores = 0;
  std::string passphrase = {};
};

// Notes a restore in `backup_dir`, if that can be written to. Returns how many were noted before.
uint64_t CountRestore(const std::string& backup_dir);
// Until its last step, a failure or a crash leaves the store as it was.
Result<pb::Backup> Restore(const Config& config, const RestoreOrder& order);

// CheckAllFiles for a scheduler that is not running. With `repair`, it also makes a store usable whose newest
// commits are torn or lost.
Result<pb::DataCheck> CheckStopped(const Config& config, const pb::CheckDataRequest& request);

// The lowest epoch that the cluster may go on with, and the highest job id that it may have issued.
struct Floor {
  uint64_t epoch = 0;
  uint64_t last_job = 0;
};
// The part of a restore that changes the backup's contents, as one commit: it raises the epoch, moves job ids
// past the floor, drops the old events, and holds or stops whatever may have run since the backup.
Status BeginEpoch(store::Store& store, const core::Settings& settings, Floor floor, core::Now now);

}  // namespace muster::scheduler
