// Estimates when the waiting jobs will start.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// About this many waiting jobs are given a start.
inline constexpr size_t kForeseenJobs = 1000;

struct Forecast {
  // Wall-clock start times, by job id. A job that waits for a job whose end cannot be guessed has no entry.
  std::map<uint64_t, Millis> starts;
  // The simulation hit its limit on jobs or on work, so later jobs have no entry either.
  bool is_partial = false;
  // What it took: the hosts, running jobs and groups, summed over its passes.
  int64_t work = 0;
  // Where the job `further` would start.
  pb::Allocation allocation;
};

// Simulates scheduling passes on a copy of `real`, assuming that every job runs for its expected time and
// that no new job arrives other than `further`, which may be null.
Forecast Foresee(const QueueState& real, Supply supply, Millis now, const PendingJob* further = nullptr);

}  // namespace muster::policy
