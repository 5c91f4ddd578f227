// Whether and when a job runs again after a failure.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Decides whether the job gets another attempt after job.failure(). If so, counts a restart or a relocation.
// Either way, writes the decision to the failure's `action`. `previous` is the job's failure before this one.
bool MayRetry(const State& state, pb::JobRecord& job, const pb::Failure& previous);
// The delay before the job's next attempt: none for the first retry, then 1 s, 2 s, 4 s and so on up to 1
// min.
Millis BackOff(const pb::JobRecord& job);

}  // namespace muster::core
