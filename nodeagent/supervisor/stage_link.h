// The supervisor's end of a stager, which runs as the job's user: nothing that it says is trusted further.
#pragma once

#include "nodeagent/contract/spawn.h"
#include "nodeagent/contract/stager_fds.h"

namespace muster::supervisor {

class StageLink {
 public:
  Status Start(const SpawnTarget& target, const pb::StagePlan& plan, int original = -1);
  void Order(const pb::StageOrder& order) const;
  // It never blocks.
  std::vector<pb::StageReport> TakeReports();
  // Call it when a child has been reaped.
  void OnExit(pid_t pid) {
    if (pid == pid_) pid_ = 0;
  }

  // 0 unless it lives.
  [[nodiscard]] pid_t pid() const { return pid_; }
  // -1 once all that it said has been taken.
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  Fd socket_;
  pid_t pid_ = 0;
};

}  // namespace muster::supervisor
