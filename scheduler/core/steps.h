// Steps: further commands that run inside a job's allocation, beside the job's own command (step 0). Covers a
// step from its request until its outcome is stored.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

Status Handle(State& state, StartStep input);
Status Handle(State& state, const SignalStep& input);

void OnStepReports(State& state, pb::JobRecord& job, int position, const pb::ReplicaStatus& status);
// Stores the outcome of the steps that are over, and starts the waiting steps that now fit. All steps are
// over once their attempt has ended.
void AdvanceSteps(State& state, pb::JobRecord& job);

}  // namespace muster::core
