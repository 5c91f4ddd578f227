// Room for an elastic job to grow into.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// As Policy::FindMore, within `rooms` and the job's quotas. The board must hold the job.
pb::Allocation FindMore(const QueueState& queue_state, FreeMap free_map, const std::string& user,
                        const pb::JobSpec& spec, const pb::Allocation& held, Millis now);

}  // namespace muster::policy
