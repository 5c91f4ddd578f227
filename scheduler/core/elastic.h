// Jobs with a range of sizes. Each attempt has one size, which is then the `replicas` of their spec.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Between attempts: adds what can be had to the allocation that it holds.
void Grow(State& state, pb::JobRecord& job);
// Between attempts: its allocation with as many of the vacant places filled as can be, if that will do.
std::optional<pb::Allocation> Shrink(State& state, pb::JobRecord& job);
void PlanGrowth(State& state, const pb::JobRecord& job);
// Stops the attempt, if the next one could be larger.
void OnGrowthCheck(State& state, pb::JobRecord& job);

}  // namespace muster::core
