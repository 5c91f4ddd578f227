// Follows a file in which a job reports metrics, as it grows or is written anew.
#pragma once

#include <chrono>
#include <optional>

#include "common/os/files.h"
#include "nodeagent/supervisor/file_thread.h"
#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

class MetricsFile {
 public:
  using Clock = std::chrono::steady_clock;

  // Call this before the job's process starts: what the file holds by then is from another run, and is
  // skipped. Unless `container_pid` is 0, `path` is a path in that container.
  static Result<MetricsFile> Follow(const JobUser& job_user, uint32_t container_pid, const std::string& path);

  // Returns up to 1 MiB of new content, or "" if there is none. `is_last` says that the process has ended;
  // only then is a missing file an error, or a disk that does not answer.
  Result<std::string> Take(bool is_last);
  // When to call Take next. The file is polled, because file servers announce no changes.
  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }

 private:
  class Reader;

  MetricsFile(FileThread thread, std::shared_ptr<Reader> reader);

  FileThread thread_;
  // Use it only while the thread is idle.
  std::shared_ptr<Reader> reader_;
  Clock::time_point next_look_;
};

}  // namespace muster::supervisor
