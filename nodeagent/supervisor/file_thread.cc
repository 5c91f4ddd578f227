#include "nodeagent/supervisor/file_thread.h"

#include <sched.h>
#include <unistd.h>

#include <thread>

namespace muster::supervisor {

Result<FileThread> FileThread::Start() {
  FileThread thread;
  thread.Post([] {
    if (unshare(CLONE_FILES | CLONE_FS) == 0) closefrom(STDERR_FILENO + 1);
  });
  try {
    std::thread([shared = thread.shared_] { Serve(*shared); }).detach();
  } catch (const std::system_error& error) {
    return Error{ErrorCode::kFailed, std::string("cannot start a thread: ") + error.what()};
  }
  // Until then it holds the supervisor's pipes open.
  (void)thread.AwaitIdle(std::chrono::minutes(1));
  return thread;
}

FileThread::~FileThread() {
  if (!shared_) return;
  const std::scoped_lock lock(shared_->mutex);
  shared_->is_closed = true;
  shared_->changed.notify_all();
}

void FileThread::Post(std::function<void()> task) const {
  const std::scoped_lock lock(shared_->mutex);
  shared_->tasks.push_back(std::move(task));
  shared_->changed.notify_all();
}

bool FileThread::AwaitIdle(Millis patience) const {
  std::unique_lock lock(shared_->mutex);
  return shared_->changed.wait_for(lock, patience, [&] { return shared_->tasks.empty(); });
}

void FileThread::Serve(Shared& shared) {
  std::unique_lock lock(shared.mutex);
  while (true) {
    shared.changed.wait(lock, [&] { return shared.is_closed || !shared.tasks.empty(); });
    if (shared.tasks.empty()) return;
    const std::function<void()> task = std::move(shared.tasks.front());
    lock.unlock();
    task();
    lock.lock();
    shared.tasks.pop_front();
    shared.changed.notify_all();
  }
}

}  // namespace muster::supervisor
