// The life of a scheduler that has standbys, or is one. Its process starts as a standby, and may take over
// once. When its term ends, the process starts afresh.
#pragma once

#include "common/daemon/daemon.h"
#include "scheduler/engine/disk_guard.h"
#include "scheduler/replication/membership.h"

namespace muster::scheduler {

// Returns only with an error. The caller holds the state directory's lock.
Status RunMember(Config config, const pb::Membership& membership, DiskGuard& disk, const DaemonStart& start);

}  // namespace muster::scheduler
