// Finds free resources for an elastic job to grow into.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// Implements Policy::FindMore, within `free_map` and the job's quotas. The job must be among the running jobs
// of `queue_state`.
pb::Allocation FindMore(const QueueState& queue_state, FreeMap free_map, const std::string& user,
                        const pb::JobSpec& spec, const pb::Allocation& held, Millis now);

}  // namespace muster::policy
