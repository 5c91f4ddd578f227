// The parent of one replica's processes. The supervisor spools their output, enforces the time limit, records
// their exits and outlives every descendant, even while the agent and the scheduler are down. It runs one
// poll loop, and leaves the files that the user has named to FileThreads.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <vector>

#include "common/base/units.h"
#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/supervisor/control_socket.h"
#include "nodeagent/supervisor/ending.h"
#include "nodeagent/supervisor/fence.h"
#include "nodeagent/supervisor/freezer.h"
#include "nodeagent/supervisor/job_user.h"
#include "nodeagent/supervisor/stage_link.h"
#include "nodeagent/supervisor/steps.h"
#include "nodeagent/supervisor/stuck_ranks.h"

namespace muster::supervisor {

class Supervisor {
 public:
  // `signals` is a signalfd for SIGCHLD and for the signals that ask the supervisor to stop.
  Supervisor(ReplicaDir dir, pb::SupervisorPlan plan, Fd listener, Fd signals)
      : dir_(std::move(dir)),
        plan_(std::move(plan)),
        control_(std::move(listener)),
        signals_(std::move(signals)),
        cgroups_(plan_.confinement(), BaseName(dir_.path())),
        steps_({dir_, plan_, job_user_, cgroups_, exec_env_, view_}) {}

  // Returns once the replica has ended and its final status is recorded.
  void Run();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  static constexpr Millis kKillAgain{100};

  // In preparing.cc.
  Status Prepare();
  Status Stage();
  Status StartStager(bool takes_over);
  void ReplaceDeadStager();
  void NameLogsToStager();
  void OnStageReport(const pb::StageReport& report);
  Status CheckReady();

  // In supervisor.cc.
  void Note(const std::string& text);
  void Await(Clock::time_point deadline);
  void TakeSignals();
  void Turn();
  void Obey(const pb::SupervisorOrder& order);
  void Launch();
  void SetTimeLimit(uint32_t seconds);
  void Halt(const pb::Halt& halt);
  // Tells the scheduler what the replica is busy with, so that it waits for that.
  void ShowActivity(const std::string& activity);
  // A warning's signal takes the place of TERM.
  void Stop(Millis grace, const pb::Warning& warning = {});
  void KillStuckRanks();
  // Reaps the children that have exited. Returns false once there is no child, and so no descendant.
  bool Reap();
  // Ends the remaining steps and stray processes after step 0 has exited, and kills all once the grace period
  // is over.
  void StopRemainingProcesses();
  void NoteUsage();
  void Fail(const Error& error);
  // Writes the status file, and notifies the agent.
  void Publish();

  // In fencing.cc.
  // Returns the agent's new orders once the replica holds a lease, or has been killed. It is frozen
  // meanwhile.
  std::vector<pb::SupervisorOrder> TakeOrdersUnderLease();
  // Kills the processes without letting a frozen one run again.
  void Yield(const std::string& why);
  // Creates the fence files of the earlier attempts. Returns the time from which those can write no more.
  Result<Clock::time_point> RaiseFences();
  void AwaitEarlierAttempts(Clock::time_point until);

  // In finishing.cc.
  // Does all that follows the end of the processes.
  void Finish();
  void SaveFiles();
  void EndStager();
  // Calls `is_done` until it returns true, or for `patience`; only briefly once the replica is told to stop.
  void AwaitDisk(Millis patience, const std::function<bool()>& is_done);
  void CloseCopies();
  void RunEpilog();
  void SpoolLastOutput();
  void Conclude();

  // Whether a process of step 0 still runs.
  [[nodiscard]] bool AnyRunning() { return steps_.command() != nullptr && steps_.command()->AnyRunning(); }
  [[nodiscard]] Millis Grace() const { return std::chrono::seconds(plan_.prepare().grace_s()); }

  ReplicaDir dir_;
  pb::SupervisorPlan plan_;
  ControlSocket control_;
  Fd signals_;
  cgroups::ReplicaCgroups cgroups_;
  JobUser job_user_;
  JobView view_;
  StageLink stager_;
  int stagers_replaced_ = 0;
  // Lines for the job's log, held until step 0 has been launched.
  std::vector<std::string> early_notes_;
  Ending ending_;
  pb::ExecEnvironment exec_env_;
  pb::ReplicaStatus status_;
  Steps steps_;
  Fence fence_;
  Freezer freezer_;
  StuckRanks stuck_ranks_;
  pb::Warning warning_;
  Clock::time_point launched_at_;
  Clock::time_point warning_time_ = kNever;

  Clock::time_point time_limit_ = kNever;
  Clock::time_point kill_time_ = kNever;
  // When to measure the memory in use, on a kernel that keeps no peak.
  Clock::time_point next_measurement_;
  Clock::time_point sample_time_ = kNever;
  Clock::time_point stuck_check_time_ = kNever;
  Clock::time_point next_lease_request_;
  // The process groups that have been told to stop already, and get no second SIGTERM.
  std::set<pid_t> warned_groups_;
  uint64_t last_signal_ = 0;
  // The supervisor itself has received SIGTERM or SIGINT, as opposed to an order from the scheduler.
  bool got_stop_signal_ = false;
  bool stopping_ = false;
  // A later attempt may be running, so nothing more may be written to a shared path.
  bool has_yielded_ = false;
  // The site's epilog is due once its prolog has been begun, or would have been.
  bool needs_epilog_ = false;
  std::string script_failure_;
  bool without_saving_ = false;
  bool leftovers_warned_ = false;
  bool steps_stopped_ = false;
  // A child has been reaped since ReplicaStatus.busy was last updated.
  bool any_exit_ = false;
  bool changed_ = false;
  bool over_ = false;
  // The stager has reported the outcome of its current task: preparing, or the final save.
  bool staged_ = false;
};

}  // namespace muster::supervisor
