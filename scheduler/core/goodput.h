// Where a job's time went.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// With the attempt that runs, if one does.
pb::Goodput GoodputOf(const pb::JobRecord& job, int64_t now_micros);
// Adds the attempt that has just ended to the job's sums, and to its usage.
void SettleGoodput(State& state, pb::JobRecord& job);

}  // namespace muster::core
