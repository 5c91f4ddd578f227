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
constexpr auto kLastPatience = std::chrono::seconds(10);
constexpr uint64_t kMaxBytesPerLook = uint64_t{1} << 20;
constexpr uint64_t kRememberedBytes = 4096;

int64_t ChangedAt(const struct stat& status) { return NanosOf(status.st_mtim); }

}  // namespace

class MetricsFile::Reader {
 public:
  Reader(const JobUser& job_user, uint32_t container_pid, std::string path)
      : job_user_(&job_user), path_(std::move(path)), container_pid_(container_pid) {}

  void SkipContent();
  Result<std::string> ReadMore(bool is_last);

  // What ReadMore has returned, until Take passes it on.
  std::optional<Result<std::string>> untaken;

 private:
  [[nodiscard]] Result<Fd> OpenAsUser() const;
  Status MoveTo(int fd, uint64_t offset);

  const JobUser* job_user_;
  std::string path_;
  uint32_t container_pid_;
  uint64_t offset_ = 0;
  // The last bytes before `offset_`. If they change, the file has been rewritten.
  std::string tail_;
  // The mtime, in nanoseconds, of a file that existed at the start. Cleared once content is taken.
  std::optional<int64_t> stale_since_;
};

MetricsFile::MetricsFile(FileThread thread, std::shared_ptr<Reader> reader)
    : thread_(std::move(thread)), reader_(std::move(reader)), next_look_(Clock::now() + kLookInterval) {}

Result<MetricsFile> MetricsFile::Follow(const JobUser& job_user, uint32_t container_pid,
                                        const std::string& path) {
  MUSTER_ASSIGN(FileThread thread, FileThread::Start());
  const auto reader = std::make_shared<Reader>(job_user, container_pid, path);
  thread.Post([reader] { reader->SkipContent(); });
  (void)thread.AwaitIdle(kLookInterval);
  return MetricsFile(std::move(thread), reader);
}

Result<std::string> MetricsFile::Take(bool is_last) {
  next_look_ = Clock::now() + kLookInterval;
  const Millis patience = is_last ? kLastPatience : Millis(100);
  const auto is_idle = [&] { return thread_.AwaitIdle(patience); };
  if (is_idle()) {
    // A slow earlier read that found nothing does not stand for this one.
    if (!reader_->untaken || !reader_->untaken->ok() || (*reader_->untaken)->empty())
      thread_.Post([reader = reader_, is_last] { reader->untaken = reader->ReadMore(is_last); });
    if (is_idle()) return std::exchange(reader_->untaken, std::nullopt).value_or(std::string());
  }
  if (!is_last) return std::string();
  return Error{ErrorCode::kFailed, "the end of the metrics file is not read, as its disk does not answer"};
}

void MetricsFile::Reader::SkipContent() {
  const auto file = OpenAsUser();
  if (struct stat status{};
      file.ok() && fstat(file->get(), &status) == 0 && MoveTo(file->get(), status.st_size).ok())
    stale_since_ = ChangedAt(status);
}

Result<Fd> MetricsFile::Reader::OpenAsUser() const {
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

Status MetricsFile::Reader::MoveTo(int fd, uint64_t offset) {
  const uint64_t size = std::min(offset, kRememberedBytes);
  MUSTER_ASSIGN(tail_, ReadAt(fd, offset - size, size));
  offset_ = offset;
  return {};
}

Result<std::string> MetricsFile::Reader::ReadMore(bool is_last) {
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
