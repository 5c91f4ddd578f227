// Where the time of a job's recoveries went, and how often the job should save.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/core/state.h"

namespace muster::scheduler {

// Fills in Job.recoveries and Job.save_advice from Job.attempts.
void AddRecoveries(const core::State& state, pb::Job& job);
// Fills in Recovery.first_step_s.
void AddFirstSteps(const pb::MetricList& metrics, pb::Job& job);

}  // namespace muster::scheduler
