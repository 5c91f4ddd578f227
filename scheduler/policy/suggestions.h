// Suggests changes to a waiting job's request that would let it start now.
#pragma once

#include "proto/explanation.pb.h"
#include "scheduler/policy/queue_access.h"
#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// Adds variants of the waiting `job` to `into`, such as a shorter time limit, a smaller size or another
// queue. A scheduling pass would start each of them now, whether or not `job` is cancelled first.
void Suggest(const QueueState& real, const Supply& supply, uint64_t job, const Person& user, Millis now,
             pb::Explanation& into);

}  // namespace muster::policy
