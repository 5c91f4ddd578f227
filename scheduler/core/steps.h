#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// The steps after step 0, from their request until their outcome is stored.

Status Handle(State& state, StartStep input);
Status Handle(State& state, const SignalStep& input);

void OnStepReports(State& state, pb::JobRecord& job, int position, const pb::ReplicaStatus& status);
// Ends those that are over, which all are once their attempt is, and starts those that were waiting.
void AdvanceSteps(State& state, pb::JobRecord& job);

}  // namespace muster::core
