// Goes on with one scheduler after most members have been lost.
#pragma once

#include "scheduler/replication/membership.h"

namespace muster::scheduler {

// Makes this member the cluster's only scheduler, in a new epoch as after a restore. Fails if another still
// leads. Without `is_confirmed`, it only catches up with what etcd has. Returns sentences on what is at risk.
// The caller holds the state directory's lock.
Result<std::vector<std::string>> Promote(const Config& config, bool is_confirmed);

}  // namespace muster::scheduler
