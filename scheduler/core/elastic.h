// Elastic jobs, which accept a range of sizes. Each attempt has a fixed size, which is written to the elastic
// role's `replicas` in the job's spec.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Like Policy::FindMore, without the nodes whose recent faults may come again.
pb::Allocation FindMoreFor(State& state, const std::string& user, const pb::JobSpec& spec,
                           const pb::Allocation& held);
// Adds as many replicas to the job's allocation as it can get now. Call only between attempts.
void Grow(State& state, pb::JobRecord& job);
// Drops vacant placements of the elastic role, one by one, until the remaining vacant ones can be filled now.
// Returns that allocation and lowers the spec's `replicas`; absent if even the least size cannot be filled.
// Call only between attempts.
std::optional<pb::Allocation> Shrink(State& state, pb::JobRecord& job);
// Schedules a growth check if the job runs below its greatest size, and cancels the check otherwise.
void PlanGrowth(State& state, const pb::JobRecord& job);
// Stops the attempt if the next attempt could be larger. Otherwise schedules another check.
void OnGrowthCheck(State& state, pb::JobRecord& job);

}  // namespace muster::core
