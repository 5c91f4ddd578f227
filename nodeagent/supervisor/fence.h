// Keeps two attempts of a job from writing to a shared path at once. Only a node that reaches the path can
// harm it, so the path itself breaks the tie.
//
// A replica may run only while it holds a lease. It gets one from each read that finds no fence file for its
// attempt, or else from the scheduler. The lease counts from when the read or the request began. A successor
// creates the fence file, and then waits for longer than a lease.
#pragma once

#include <atomic>
#include <chrono>

#include "nodeagent/supervisor/file_thread.h"
#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

// Reads the fence files of one replica, on a thread of its own, and keeps track of its lease.
class Fence {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Standing {
    kLeased,
    // The lease holds, but the file server is slow or fails, so the scheduler should be asked for the next.
    kLeaseEnding,
    kLapsed,
    kFenced
  };

  // For a replica without Prepare.fence, whose lease never ends.
  Fence() = default;
  // The first lease begins now. `job_user` must live as long as the process.
  Fence(const pb::SupervisorPlan& plan, const JobUser& job_user);

  [[nodiscard]] bool is_active() const { return shared_ != nullptr; }
  // For a replica whose processes have been killed or have ended: no more checks or reads are due.
  void Resign();
  void Renew(Clock::time_point from);
  // Call it by next_check at the latest. The reads begin in such a call, so a short job needs no thread.
  Standing Check();
  [[nodiscard]] Clock::time_point next_check() const { return next_check_; }
  // The directory to name in messages.
  [[nodiscard]] const std::string& place() const { return shared_->dirs.front(); }

 private:
  struct Shared {
    std::vector<std::string> dirs;
    bool is_search = false;
    std::string name;
    Millis lease;
    std::atomic<Clock::time_point> read_at;
    std::atomic<bool> is_fenced = false;
    std::atomic<bool> has_resigned = false;
  };

  void StartReading();

  const JobUser* job_user_ = nullptr;
  std::shared_ptr<Shared> shared_;
  bool is_reading_ = false;
  Clock::time_point renewed_at_;
  Clock::time_point next_check_ = Clock::time_point::max();
};

// Creates the fence files of the earlier attempts in `fence`, which is one of the plan's. Call it with the
// user's rights. It blocks while a file server hangs.
Status FenceEarlierAttempts(const pb::SupervisorPlan& plan, const pb::Fence& fence);
// How long after that the earlier attempts are sure to be frozen or dead.
Millis FenceWait(const pb::Fence& fence);

}  // namespace muster::supervisor
