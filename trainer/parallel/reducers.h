#pragma once

#include "parallel/group.h"

namespace parallel {

// Sums through the job's reducers, in the order of the calls, on a thread of its own. Empty if it has none.
Summer ConnectToReducers(const Group& group);

}  // namespace parallel
