#include "nodeagent/supervisor/metrics_file.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"

namespace muster::supervisor {
namespace {

constexpr auto kLookInterval = std::chrono::seconds(1);
constexpr uint64_t kMaxBytesPerLook = uint64_t{1} << 20;
constexpr uint64_t kRememberedBytes = 4096;

int64_t ChangedAt(const struct stat& status) { return NanosOf(status.st_mtim); }

}  // namespace

MetricsFile::MetricsFile(const JobUser& job_user, uint32_t container_pid, std::string path)
    : job_user_(&job_user),
      path_(std::move(path)),
      container_pid_(container_pid),
      next_look_(Clock::now() + kLookInterval) {
  const auto file = OpenAsUser();
  if (struct stat status{};
      file.ok() && fstat(file->get(), &status) == 0 && MoveTo(file->get(), status.st_size).ok())
    stale_since_ = ChangedAt(status);
}

Result<Fd> MetricsFile::OpenAsUser() const {
  MUSTER_ASSIGN(const Fd root,
                Open(container_pid_ != 0 ? Format("/proc/{}/root", container_pid_) : "/", O_PATH));
  Fd file;
  MUSTER_TRY(job_user_->AsUser([&]() -> Status {
    // Its links lead where they do in the container, and none to this process's own files.
    const open_how how{.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                       .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    file = Fd(static_cast<int>(syscall(SYS_openat2, root.get(), path_.c_str(), &how, sizeof(how))));
    return file.valid() ? Status() : SystemError("cannot read the metrics file " + Quoted(path_));
  }));
  return file;
}

Status MetricsFile::MoveTo(int fd, uint64_t offset) {
  const uint64_t size = std::min(offset, kRememberedBytes);
  MUSTER_ASSIGN(tail_, ReadAt(fd, offset - size, size));
  offset_ = offset;
  return {};
}

Result<std::string> MetricsFile::Take(bool is_last) {
  next_look_ = Clock::now() + kLookInterval;
  const auto file = OpenAsUser();
  if (IsMissing(file) && !is_last) return std::string();
  MUSTER_TRY(file);
  struct stat status{};
  if (fstat(file->get(), &status) != 0 || !S_ISREG(status.st_mode))
    return Invalid("the metrics file " + Quoted(path_) + " is no regular file");
  const auto size = static_cast<uint64_t>(status.st_size);
  MUSTER_ASSIGN(const std::string tail, ReadAt(file->get(), offset_ - tail_.size(), tail_.size()));
  const bool is_same_again = is_last && size == offset_ && stale_since_ && *stale_since_ != ChangedAt(status);
  const bool is_new = tail != tail_ || is_same_again;
  if (is_new) {
    offset_ = 0;
    tail_.clear();
  }
  MUSTER_ASSIGN(const std::string bytes,
                ReadAt(file->get(), offset_, std::min(size - std::min(size, offset_), kMaxBytesPerLook)));
  offset_ += bytes.size();
  tail_ += bytes;
  tail_.erase(0, tail_.size() - std::min<size_t>(tail_.size(), kRememberedBytes));
  if (is_new || !bytes.empty()) stale_since_.reset();
  return is_new ? "\n" + bytes : bytes;
}

}  // namespace muster::supervisor
