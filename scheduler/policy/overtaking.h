// Which short job may go before the one whose turn it is. docs/sharing.md has the rules, and the bound on the
// delay that follows from them.
#pragma once

#include <functional>
#include <span>

#include "scheduler/policy/order.h"

namespace muster::policy {

// `line` begins with the job whose turn it is. Returns the position in `line` of the shortest job that may
// overtake it, or 0 if none may. `free_now` is what is free and not claimed. `expected_start` is asked, a few
// times at most, about jobs that do not fit in that.
size_t FindOvertaker(const QueueState& queue_state, const Quotas& quotas, std::span<const QueueEntry> line,
                     const FreeMap& free_now, const std::function<Millis(const Group&)>& expected_start,
                     Millis now);

}  // namespace muster::policy
