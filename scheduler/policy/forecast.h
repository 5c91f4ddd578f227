#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

struct Forecast {
  // By job. One that waits for a job without a time limit has none.
  std::map<uint64_t, Millis> starts;
  // It was cut short, so later jobs lack a start too.
  bool is_partial = false;
};

// Plays the real passes forward, with every job running to its limit and no new one coming.
Forecast Foresee(const QueueState& real, Supply supply, Millis now);

}  // namespace muster::policy
