// Where this agent may make cgroups: below its own, or below that of a systemd unit for jobs.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/supervisor.pb.h"

namespace muster::cgroups {

enum class Version { kAuto, kV1, kV2, kOff };

Result<Version> ParseVersion(const std::string& text);

// kAuto takes the version that has the memory controller. In version 2, the unit's processes move into a
// child of its cgroup. With no `unit`, so does an agent that is alone in its own.
Result<pb::CgroupRoot> FindRoot(Version version, const std::string& unit);
// Some of "memory", "cpus" and "gpus".
std::vector<std::string> LimitsOf(const pb::CgroupRoot& root);

}  // namespace muster::cgroups
