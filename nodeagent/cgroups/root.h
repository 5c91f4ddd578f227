// Finds where this agent may create cgroups: below its own cgroup, or below that of a systemd unit for jobs.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::cgroups {

enum class Version { kAuto, kV1, kV2, kOff };

Result<Version> ParseVersion(const std::string& text);

// `unit` names the systemd unit for jobs, or is empty; the call fails if that unit does not run. kAuto picks
// the version that has the memory controller. Under version 2, a cgroup whose children have limits can hold
// no processes, so the unit's processes are moved into a child cgroup. Without `unit`, so is the agent if it
// is alone in its cgroup.
Result<pb::CgroupRoot> FindRoot(Version version, const std::string& unit);
// The limits that can be enforced below `root`: some of "memory", "cpus" and "gpus".
std::vector<std::string> LimitsOf(const pb::CgroupRoot& root);

}  // namespace muster::cgroups
