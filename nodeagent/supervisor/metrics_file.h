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

  // Before the process starts: what the file has by then is another run's. Unless `container_pid` is 0, the
  // path is one in that container.
  MetricsFile(const JobUser& job_user, uint32_t container_pid, std::string path);

  // What is new, up to a limit. Empty if there is nothing, or no such file.
  Result<std::string> Take(bool is_last);
  // File servers announce no changes, so it is looked at now and then.
  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }

 private:
  Result<Fd> OpenAsUser() const;
  Status MoveTo(int fd, uint64_t offset);

  const JobUser* job_user_;
  std::string path_;
  uint32_t container_pid_;
  uint64_t offset_ = 0;
  // What lies before `offset_`. If that changes, the file has been written anew.
  std::string tail_;
  // Of a file that was there at the start, until something is taken.
  std::optional<int64_t> stale_since_;
  Clock::time_point next_look_;
};

}  // namespace muster::supervisor
