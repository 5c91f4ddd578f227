// The supervisor's connection to a stager. The stager runs as the job's user, so its reports are trusted no
// more than that user is.
#pragma once

#include "nodeagent/contract/spawn.h"
#include "nodeagent/contract/stager_fds.h"

namespace muster::supervisor {

class StageLink {
 public:
  // Starts the stager. `original` is JobView::original(), or -1.
  Status Start(SpawnTarget target, const pb::StagePlan& plan, int original = -1);
  void Order(const pb::StageOrder& order) const;
  // Returns the reports that have arrived. Never blocks.
  std::vector<pb::StageReport> TakeReports();
  // Call this for each child that has been reaped.
  void OnExit(pid_t pid) {
    if (pid == pid_) pid_ = 0;
  }

  // The stager's pid, or 0 if it is not running.
  [[nodiscard]] pid_t pid() const { return pid_; }
  // The socket to poll. -1 before Start, and once the stager has closed it and all reports have been taken.
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  Fd socket_;
  pid_t pid_ = 0;
};

}  // namespace muster::supervisor
