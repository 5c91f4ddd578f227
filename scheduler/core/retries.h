// Whether and when a job runs again after a failure.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Charges the budget that the job's failure belongs to, and says in it what follows. False if the job ends.
bool MayRetry(const State& state, pb::JobRecord& job, const pb::Failure& previous);
// The first retry is at once; then 1 s, 2 s, 4 s and so on.
Millis BackOff(const pb::JobRecord& job);

}  // namespace muster::core
