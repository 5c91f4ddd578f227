// Finds out what a job's output does not say: the scalars in its loggers' files, and the software that it
// runs on. It looks on a thread of its own, since a file server may hang.
#pragma once

#include <chrono>

#include "nodeagent/supervisor/file_thread.h"
#include "nodeagent/supervisor/job_user.h"
#include "nodeagent/supervisor/logger_files.h"

namespace muster::supervisor {

class Observer {
 public:
  using Clock = std::chrono::steady_clock;
  struct Subject {
    // How the job's first process is started.
    std::string program;
    Environment environment;
    std::string work_dir;
    // Turns a path that the job sees into the node's. It is called on another thread.
    std::function<std::string(const std::string&)> locate;
    std::vector<LoggerFiles::Root> roots;
    std::string image_digest;
    // What an earlier job ran on, of which this one is a rerun.
    pb::Pins pins;
    // The Python environment that was built for the job, or empty. Its path on the node lacks the job's
    // changes.
    std::string built_env;
  };
  struct News {
    // As in joblog/findings.h.
    std::string lines;
    // For the job's log.
    std::string note = {};
  };

  // Call this just before the process starts. It does nothing until the first Take.
  Observer(const JobUser& job_user, Subject subject);

  void AddProcess(pid_t pid);
  // Returns what earlier looks have found, and begins the next. With `is_last`, it waits for a last look.
  News Take(bool is_last);
  // When to call Take next.
  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }

 private:
  class Looker;

  std::optional<FileThread> thread_;
  // Use it only while the thread is idle.
  std::shared_ptr<Looker> looker_;
  Clock::time_point next_look_;
};

}  // namespace muster::supervisor
