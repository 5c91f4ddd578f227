// Room for an elastic job to grow into.
#pragma once

#include "scheduler/policy/board.h"

namespace muster::policy {

// As Policy::FindMore, within `rooms` and the job's quotas. The board must hold the job.
pb::Allocation FindMore(const Board& board, Rooms rooms, const std::string& user, const pb::JobSpec& spec,
                        const pb::Allocation& held, Millis now);

}  // namespace muster::policy
