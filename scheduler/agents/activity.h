// Gathers what the agents have last reported about an attempt's replicas.
#pragma once

#include <vector>

#include "scheduler/core/state.h"
#include "scheduler/diagnosis/gpu_waits.h"

namespace muster::scheduler {

// One entry for each running replica. Empty unless all of them have been heard of.
std::vector<diagnosis::ReplicaActivity> ActivityOf(const core::State& state, const pb::Attempt& attempt);

}  // namespace muster::scheduler
