// Where this agent may make cgroups: below its own.
#pragma once

#include <string>
#include <vector>

#include "common/result.h"
#include "proto/supervisor.pb.h"

namespace muster::cgroups {

enum class Version { kAuto, kV1, kV2, kOff };

Result<Version> ParseVersion(const std::string& text);

// kAuto takes the version that has the memory controller. In version 2 a cgroup cannot have both processes
// and children with limits, so an agent that is alone in its own moves into a child of it.
pb::CgroupRoot FindRoot(Version version);
// Some of "memory", "cpus" and "gpus".
std::vector<std::string> LimitsOf(const pb::CgroupRoot& root);

}  // namespace muster::cgroups
