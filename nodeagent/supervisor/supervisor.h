// The parent of one replica's processes. The supervisor spools their output, enforces the time limit, records
// their exits and outlives every descendant, even while the agent and the scheduler are down. It runs one
// poll loop, and leaves the files that the user has named to FileThreads.
//
// A replica that fails may be "parked": its Surroundings stay, and the same process goes on with a new
// Supervisor for the next attempt's replica. A spare is parked from the start.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <vector>

#include "common/base/units.h"
#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/supervisor/ending.h"
#include "nodeagent/supervisor/fence.h"
#include "nodeagent/supervisor/freezer.h"
#include "nodeagent/supervisor/steps.h"
#include "nodeagent/supervisor/stuck_ranks.h"
#include "nodeagent/supervisor/surroundings.h"

namespace muster::supervisor {

class Supervisor {
 public:
  Supervisor(Surroundings& kept, pb::SupervisorPlan plan)
      : kept_(kept),
        plan_(std::move(plan)),
        cgroups_(plan_.confinement(), BaseName(dir_.path())),
        steps_({dir_, plan_, job_user_, cgroups_, exec_env_, view_, kept.waiters}) {}

  // Returns once the replica has ended and its final status is recorded. If it was parked, returns the plan
  // of the replica that is to take over.
  std::optional<pb::SupervisorPlan> Run();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  static constexpr Millis kKillAgain{100};
  // If the scheduler has the outcome by then, which is usual, the node's copy need not be synced.
  static constexpr Millis kSyncDelay{1000};

  // In preparing.cc.
  Status Prepare();
  Status AdmitUser();
  Status CheckSite();
  Status MakeSurroundings();
  // Tells the job and the scheduler where the view has put the job's directories.
  void NoteDirs();
  Status AwaitStager();
  Status StartStager(bool takes_over);
  void ReplaceDeadStager();
  void NameLogsToStager();
  void OnStageReport(const pb::StageReport& report);
  Status CheckReady();

  // In parking.cc.
  // An error's message says why the surroundings cannot serve this replica.
  Status TakeOverSurroundings();
  // Ends all that is left, and undoes what the surroundings have changed outside the replica's directory.
  void ClearSurroundings();
  // Also empties the user's part of that directory.
  Status StartAfresh();
  bool MayPark();
  std::optional<pb::SupervisorPlan> ServeAsSpare();
  std::optional<pb::SupervisorPlan> AwaitNextPlan();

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
  void AdvanceWaiters();
  // The children that are not the job's: the stager and the waiters.
  [[nodiscard]] std::set<pid_t> Helpers() const;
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
  Result<Clock::time_point> RaiseFence(const pb::Fence& fence, bool is_own);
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
  [[nodiscard]] bool is_spare() const { return plan_.prepare().has_spare(); }
  [[nodiscard]] Millis Grace() const { return std::chrono::seconds(plan_.prepare().grace_s()); }

  Surroundings& kept_;
  const ReplicaDir& dir_ = kept_.dir;
  ControlSocket& control_ = kept_.control;
  Fd& signals_ = kept_.signals;
  JobUser& job_user_ = kept_.job_user;
  JobView& view_ = kept_.view;
  StageLink& stager_ = kept_.stager;
  pb::ExecEnvironment& exec_env_ = kept_.exec_env;
  pb::SupervisorPlan plan_;
  cgroups::ReplicaCgroups cgroups_;
  int stagers_replaced_ = 0;
  // Lines for the job's log, held until step 0 has been launched.
  std::vector<std::string> early_notes_;
  Ending ending_;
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
  Clock::time_point profile_time_ = kNever;
  // The process groups that have been told to stop already, and get no second SIGTERM.
  std::set<pid_t> warned_groups_;
  uint64_t last_signal_ = 0;
  // What the processes of earlier attempts have used.
  int64_t earlier_cpu_ms_ = 0;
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
  // Set if that task was preparing, and has failed.
  std::optional<pb::StageReport::Failure> stage_failure_;
  // The stager that prepared the replica has died. Another knows too little to undo the job's changes.
  bool has_lost_stager_ = false;
  bool may_restart_ = plan_.prepare().may_restart();
  bool has_new_plan_ = false;
};

}  // namespace muster::supervisor
