// Goodput: how much of a job's time went into starting, useful running, lost work and hanging.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// The sums over the job's ended attempts, plus its live attempt up to `now_micros`.
pb::Goodput GoodputOf(const pb::JobRecord& job, int64_t now_micros);
// Adds the attempt that has just ended to the job's goodput sums and to the usage records.
void SettleGoodput(State& state, pb::JobRecord& job);

}  // namespace muster::core
