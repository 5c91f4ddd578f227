// Sums tensors through a job's reducers (see trainer/reducer) instead of by all-reduce.
#pragma once

#include "parallel/group.h"

namespace parallel {

// Returns a Summer that does its sums in the order of the calls, on a thread of its own. The Summer is empty
// if MUSTER_REDUCERS names no reducers.
Summer ConnectToReducers(const Group& group);

}  // namespace parallel
