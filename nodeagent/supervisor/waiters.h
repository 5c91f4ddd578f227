// The waiters of a warm replica: for each of its processes, a Python that has imported what that process has,
// and takes its place in the next attempt. nodeagent/warm/muster_warm is their other half. A process is named
// by its index in Start.processes.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "nodeagent/supervisor/step_context.h"

namespace muster::supervisor {

class Waiters {
 public:
  using Clock = std::chrono::steady_clock;
  struct Launch {
    std::vector<std::string> args;
    Environment environment;
  };
  struct Released {
    pid_t pid;
    // The pipe that has its stdout and stderr.
    Fd output;
  };

  // Writes the Python code into the replica's directory.
  static Status Install(const ReplicaDir& dir);
  // Has a process that starts cold record its imports.
  static void AddHook(const ReplicaDir& dir, uint32_t index, Environment& environment);

  // Has the waiter run `launch`. An error's message completes "cold start, as". Either way, the next waiter
  // will be for this launch.
  Result<Released> Release(const StepContext& context, uint32_t index, Launch launch);
  // For a spare: takes over the profiles of a running replica.
  void Imitate(const StepContext& context, const pb::SpareOrder& order);
  // Starts the waiters of the processes that have begun to record. Call it by next_check.
  void Advance(const StepContext& context);
  [[nodiscard]] Clock::time_point next_check() const { return next_check_; }
  // Call this for each child that has been reaped.
  void OnExit(pid_t pid);
  [[nodiscard]] std::set<pid_t> pids() const;

  // Empty if they are over kMaxProfileBytes.
  static pb::ImportProfiles ReadProfiles(const StepContext& context);

 private:
  struct Slot {
    Launch launch;
    pid_t pid = 0;
    Fd socket = {};
    Fd output = {};
    // Why there is no waiter, and will be none.
    std::string obstacle = {};
  };

  Status Start(const StepContext& context, uint32_t index, Slot& slot);

  std::map<uint32_t, Slot> slots_;
  // The CPUs that the waiters' cgroup has been given. Absent until it has been made.
  std::optional<std::vector<uint32_t>> cpus_;
  Clock::time_point next_check_ = Clock::time_point::max();
};

}  // namespace muster::supervisor
