// Decides where a job's fence files go, and which of its earlier attempts a new one must fence. Nodes do the
// rest, as nodeagent/supervisor/fence.h describes.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Fills in Prepare.fence, if the job needs one.
void AddFence(const State& state, const pb::JobRecord& job, pb::Prepare& prepare);
// Call it when all replicas of the job's attempt are prepared. Later attempts then need not fence the same
// leftovers again.
void MarkLeftoversFenced(State& state, const pb::JobRecord& job);

}  // namespace muster::core
