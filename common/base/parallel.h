// Spreads independent pieces of work over threads.
#pragma once

#include <cstddef>
#include <functional>

#include "common/base/result.h"

namespace muster {

// Calls `work` with each index below `count`, on the caller's thread and on up to `threads - 1` others. After
// an error no further call begins, and the first error is returned. If no thread can be started, the caller's
// does all the work.
Status ParallelFor(size_t count, size_t threads, const std::function<Status(size_t)>& work);

// Runs `work` on a thread that nobody waits for. Returns false if the system allows no more threads.
[[nodiscard]] bool RunDetached(std::function<void()> work);

}  // namespace muster
