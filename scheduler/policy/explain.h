// Explains what keeps a waiting job from starting.
#pragma once

#include "proto/explanation.pb.h"
#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// Adds the jobs and nodes that stand in the way of the waiting `job` to `into`. Runs a scheduling pass on a
// copy of `real`. Jobs are named by their numeric id.
void Explain(const QueueState& real, const Supply& supply, uint64_t job, Millis now, pb::Explanation& into);

}  // namespace muster::policy
