// Collects the facts about this host that `muster doctor` needs.
#pragma once

#include "nodeagent/config/config.h"
#include "proto/doctor.pb.h"

namespace muster::agent {

// Adds the facts to `result` without judging them. Blocks on disks, name services and Podman.
void CheckSelf(const Config& config, const NodeResources& resources, const pb::ProbeOrder& exam,
               pb::ProbeResult& result);

}  // namespace muster::agent
