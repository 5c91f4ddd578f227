#include "nodeagent/supervisor/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

namespace muster::supervisor {
namespace {

constexpr size_t kMaxWaitingBytes = size_t{8} << 20;
constexpr Millis kRetryPause{200};

}  // namespace

struct OutputFile::Shared {
  explicit Shared(const JobUser& user) : job_user(user) {}

  Status Open(const Target& target) {
    umask(target.umask);
    MUSTER_TRY(MakeDirs(DirName(target.path), 0777));
    // Without O_NONBLOCK, it would wait for ever for the reader of a named pipe.
    const int flags = O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | (target.truncate ? O_TRUNC : 0);
    MUSTER_ASSIGN(Fd opened, muster::Open(target.path, flags, 0666));
    file = opened.Release();
    return {};
  }

  Status WriteWaiting() {
    std::unique_lock lock(mutex);
    while (!waiting.empty() && failure.empty()) {
      const std::string bytes = std::exchange(waiting, {});
      lock.unlock();
      const ssize_t written = write(file, bytes.data(), bytes.size());
      const int cause = written < 0 ? errno : 0;
      const Error error = SystemError("cannot write");
      lock.lock();
      waiting.insert(0, bytes, std::max<ssize_t>(written, 0));
      is_refused = cause != 0;
      if (!is_refused) continue;
      const bool may_pass = cause == ENOSPC || cause == EDQUOT || cause == EAGAIN;
      if (!may_pass || is_closing || waiting.size() > kMaxWaitingBytes) return error;
      lock.unlock();
      std::this_thread::sleep_for(kRetryPause);
      lock.lock();
    }
    has_writer = false;
    return {};
  }

  // Root's writes would pass the user's disk quota, and keep a file's setuid bit.
  void AsUser(const std::function<Status()>& act) {
    const Status status = job_user.AsUser(act);
    const std::scoped_lock lock(mutex);
    if (!status.ok() && failure.empty()) failure = status.error().message;
  }

  const JobUser& job_user;
  // Valid only on the thread.
  int file = -1;
  // Guards the rest.
  std::mutex mutex;
  std::string waiting;
  std::string failure;
  bool has_writer = false;
  bool is_refused = false;
  bool is_closing = false;
};

Result<OutputFile> OutputFile::Open(const JobUser& job_user, const Target& target) {
  MUSTER_ASSIGN(FileThread thread, FileThread::Start());
  OutputFile file(std::move(thread), std::make_shared<Shared>(job_user));
  file.thread_.Post(
      [shared = file.shared_, target] { shared->AsUser([&] { return shared->Open(target); }); });
  (void)file.thread_.AwaitIdle(std::chrono::seconds(1));
  if (!file.Failure().empty()) return Error{ErrorCode::kFailed, file.Failure()};
  return file;
}

void OutputFile::Write(std::string_view bytes) {
  const std::scoped_lock lock(shared_->mutex);
  if (!shared_->failure.empty() || shared_->is_closing) return;
  shared_->waiting += bytes;
  if (!std::exchange(shared_->has_writer, true))
    thread_.Post([shared = shared_] { shared->AsUser([&] { return shared->WriteWaiting(); }); });
}

bool OutputFile::is_behind() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->waiting.size() > kMaxWaitingBytes && !shared_->is_refused && shared_->failure.empty();
}

void OutputFile::Close() {
  const std::scoped_lock lock(shared_->mutex);
  if (std::exchange(shared_->is_closing, true)) return;
  // A file server may report a failed write only now.
  thread_.Post([shared = shared_] {
    shared->AsUser([&] { return close(shared->file) == 0 ? Status() : SystemError("cannot write"); });
  });
}

std::string OutputFile::Failure() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->failure;
}

}  // namespace muster::supervisor
