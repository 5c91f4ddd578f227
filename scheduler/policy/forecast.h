// Estimates when the waiting jobs will start.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

struct Forecast {
  // Wall-clock start times, by job id. A job that waits for a job without a time limit has no entry.
  std::map<uint64_t, Millis> starts;
  // The simulation hit its limit on jobs or on work, so later jobs have no entry either.
  bool is_partial = false;
};

// Simulates scheduling passes on a copy of `real`, assuming that every job runs to its time limit and that no
// new job arrives.
Forecast Foresee(const QueueState& real, Supply supply, Millis now);

}  // namespace muster::policy
