// The supervisor's end of a stager, which runs as the job's user: nothing that it says is trusted further.
#pragma once

#include "nodeagent/supervisor/spawn.h"

namespace muster::supervisor {

// The stager's descriptors: a SOCK_SEQPACKET socket, and a file with its StagePlan.
inline constexpr int kStageSocketFd = 3;
inline constexpr int kStagePlanFd = 4;
inline constexpr std::string_view kStageFlag = "--stage";
// The supervisor's one order, with whether all processes exited 0 by themselves: save the files.
inline constexpr char kSaveAfterSuccess = '0';
inline constexpr char kSaveAfterFailure = '1';

class StageLink {
 public:
  Status Start(const Place& place, const pb::StagePlan& plan);
  void OrderSave(bool succeeded) const;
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
