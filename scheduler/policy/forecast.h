// Estimates when the waiting jobs will start.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

struct Forecast {
  // Wall-clock start times, by job id. A job that waits for a job without a time limit has no entry.
  std::map<uint64_t, Millis> starts;
  // The simulation hit its limit on jobs or on work, so later jobs have no entry either.
  bool is_partial = false;
  // Where the job `further` would start.
  pb::Allocation allocation;
};

// Simulates scheduling passes on a copy of `real`, assuming that every job runs to its time limit and that no
// new job arrives other than `further`, which may be null.
Forecast Foresee(const QueueState& real, Supply supply, Millis now, const PendingJob* further = nullptr);

}  // namespace muster::policy
