// Decides where a job's fence files go, and which earlier attempts a new one must fence. Nodes do the
// rest, as nodeagent/supervisor/fence.h describes.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Where the job's replicas look for their fence file. Absent if they look for none.
std::optional<pb::Fence> FenceOf(const Settings& settings, const pb::JobRecord& job);
// Fills in Attempt.fenced_attempts for a new attempt of `user`.
void ChooseOthersToFence(const State& state, const std::string& user, pb::Attempt& attempt);
// Fills in Prepare.fence and Prepare.other_fences.
void AddFences(const State& state, const pb::JobRecord& job, pb::Prepare& prepare);
// Call it when all replicas of the job's attempt are prepared. Later attempts then need not fence the same
// leftovers again.
void MarkLeftoversFenced(State& state, const pb::JobRecord& job);

}  // namespace muster::core
