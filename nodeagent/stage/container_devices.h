// What a container needs of its node for its GPUs and their network.
#pragma once

#include "nodeagent/gpus/cdi.h"
#include "proto/supervisor.pb.h"

namespace muster::stage {

Result<agent::ContainerEdits> DeviceEditsFor(const pb::SupervisorPlan& plan);
// Writes the hooks into Podman's directory for them, so that they run in this order.
Status WriteHooks(const std::vector<agent::ContainerEdits::Hook>& hooks, const std::string& dir);

}  // namespace muster::stage
