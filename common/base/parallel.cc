#include "common/base/parallel.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace muster {

Status ParallelFor(size_t count, size_t threads, const std::function<Status(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  Status first_error;
  const auto run = [&] {
    for (size_t index = next++; index < count; index = next++) {
      const Status done = work(index);
      if (done.ok()) continue;
      next = count;
      const std::scoped_lock lock(mutex);
      if (first_error.ok()) first_error = done;
    }
  };
  std::vector<std::thread> others;
  while (others.size() + 1 < std::min(count, threads)) {
    try {
      others.emplace_back(run);
    } catch (const std::system_error&) {
      break;
    }
  }
  run();
  for (std::thread& other : others) other.join();
  return first_error;
}

bool RunDetached(std::function<void()> work) {
  try {
    std::thread(std::move(work)).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace muster
