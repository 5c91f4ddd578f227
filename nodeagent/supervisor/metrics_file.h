// Follows a file in which a job reports metrics, as it grows or is written anew.
#pragma once

#include <chrono>
#include <optional>

#include "common/os/files.h"
#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

class MetricsFile {
 public:
  using Clock = std::chrono::steady_clock;

  // Construct this before the job's process starts: what the file holds by then is from another run, and is
  // skipped. Unless `container_pid` is 0, `path` is a path in that container.
  MetricsFile(const JobUser& job_user, uint32_t container_pid, std::string path);

  // Returns up to 1 MiB of new content, or "" if there is none. `is_last` says that the process has ended;
  // only then is a missing file an error.
  Result<std::string> Take(bool is_last);
  // When to call Take next. The file is polled, because file servers announce no changes.
  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }

 private:
  Result<Fd> OpenAsUser() const;
  Status MoveTo(int fd, uint64_t offset);

  const JobUser* job_user_;
  std::string path_;
  uint32_t container_pid_;
  uint64_t offset_ = 0;
  // The last bytes before `offset_`. If they change, the file has been rewritten.
  std::string tail_;
  // The mtime, in nanoseconds, of a file that existed at the start. Cleared once content is taken.
  std::optional<int64_t> stale_since_;
  Clock::time_point next_look_;
};

}  // namespace muster::supervisor
