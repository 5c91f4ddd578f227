// Keeps supervisors and their jobs in a systemd unit of their own, apart from the agent's unit.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

// Makes muster-supervisor run HoldJobsUnit.
inline constexpr std::string_view kHoldFlag = "--hold";

// Moves the calling process into the jobs unit. Does nothing on a node without such a unit.
Status EnterJobsUnit(const pb::CgroupRoot& root);

// Runs as the unit's main process, without which systemd would remove the unit's cgroup. On SIGTERM or
// SIGUSR1 it stops the supervisors and waits for them. Returns the exit status: after SIGUSR1, the one on
// which systemd does not restart the unit.
int HoldJobsUnit();

}  // namespace muster::supervisor
