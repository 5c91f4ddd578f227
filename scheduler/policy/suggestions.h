#pragma once

#include "proto/explanation.pb.h"
#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// Adds requests like the waiting job's that a real pass would start now, whether or not that job is
// cancelled.
void Suggest(const QueueState& real, const Supply& supply, uint64_t job, Millis now, pb::Explanation& into);

}  // namespace muster::policy
