#pragma once

#include "proto/explanation.pb.h"
#include "scheduler/policy/board.h"

namespace muster::policy {

// Adds requests like the waiting job's that a real pass would start now, whether or not that job is
// cancelled.
void Suggest(const Board& real, const Supply& supply, uint64_t job, Millis now, pb::Explanation& into);

}  // namespace muster::policy
