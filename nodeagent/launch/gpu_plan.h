// Works out which GPUs a replica may open, and by which numbers its processes know them.
#pragma once

#include <functional>

#include "nodeagent/inventory/inventory.h"
#include "proto/supervisor.pb.h"

namespace muster::agent {

// Adds the devices that the plan's replica may not open to its confinement.
void DenyOtherGpus(const NodeResources& resources, pb::SupervisorPlan& plan);
// Fills in the plan's `gpu_access` and `devices`. `number_of` gives a GPU's number for a process that can
// open all of the host's GPUs, by UUID. Fails if the node no longer has one of the replica's GPUs.
Status PlanGpuAccess(const NodeResources& resources,
                     const std::function<std::string(const std::string&)>& number_of,
                     pb::SupervisorPlan& plan);

}  // namespace muster::agent
