#pragma once

#include "proto/explanation.pb.h"
#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// Adds the jobs and the nodes that stand in the way of a waiting job, from a real pass. Jobs go by number.
void Explain(const QueueState& real, const Supply& supply, uint64_t job, Millis now, pb::Explanation& into);

}  // namespace muster::policy
