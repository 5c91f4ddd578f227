// Restores the scheduler's store from a backup.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/store/store.h"

namespace muster::server {

// Replaces the store with the newest backup in `backup_dir`, and keeps the old one beside it. Until its
// last step, a failure or a crash changes nothing. The caller holds the state directory's lock.
Status Restore(const Config& config, const std::string& backup_dir);
// The part of a restore that changes the backup's contents, as one commit: it raises the epoch, moves job ids
// past `highest_job`, drops the old events, and holds or stops whatever may have run since the backup.
Status BeginEpoch(store::Store& store, const core::Settings& settings, uint64_t highest_job, core::Now now);

}  // namespace muster::server
