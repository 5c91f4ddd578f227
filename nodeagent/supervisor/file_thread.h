// A thread for work on a file that the user has named. Its file server may hang, and the supervisor must go
// on obeying orders and time limits.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "common/base/result.h"
#include "common/base/units.h"

namespace muster::supervisor {

// The thread has a table of descriptors and a umask of its own, so tasks cannot use the supervisor's files,
// and the supervisor's children never have the tasks' files to close.
class FileThread {
 public:
  // Fails if no thread can be had, as when the job has used up its user's processes.
  static Result<FileThread> Start();
  FileThread(FileThread&&) = default;
  FileThread& operator=(FileThread&& other) noexcept {
    std::swap(shared_, other.shared_);
    return *this;
  }
  // Does not wait: the thread ends after its last task.
  ~FileThread();

  // Tasks run in order. They must own all that they use.
  void Post(std::function<void()> task) const;
  // Whether all tasks have returned within `patience`.
  [[nodiscard]] bool AwaitIdle(Millis patience) const;

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    // The running task is the first.
    std::deque<std::function<void()>> tasks;
    bool is_closed = false;
  };

  FileThread() = default;
  static void Serve(Shared& shared);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace muster::supervisor
