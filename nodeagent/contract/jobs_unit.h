// The systemd unit in which supervisors and their jobs live.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

inline constexpr std::string_view kHoldFlag = "--hold";

// Without such a unit, it does nothing.
Status EnterJobsUnit(const pb::CgroupRoot& root);

// The unit's main process, without which systemd would remove its cgroup. On TERM or USR1 it stops the
// supervisors and waits for them. After USR1 it returns the status on which the unit is not restarted.
int HoldJobsUnit();

}  // namespace muster::supervisor
