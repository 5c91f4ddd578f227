#pragma once

#include <algorithm>
#include <set>

#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/supervisor/job_user.h"
#include "nodeagent/supervisor/job_view.h"
#include "nodeagent/supervisor/output.h"
#include "nodeagent/supervisor/step_io.h"

namespace muster::supervisor {

// What all of a replica's steps share.
struct StepContext {
  const ReplicaDir& dir;
  const pb::SupervisorPlan& plan;
  const JobUser& job_user;
  cgroups::ReplicaCgroups& cgroups;
  const pb::ExecEnvironment& exec_env;
  const JobView& view;
};

// For a status: one short line.
std::string Brief(std::string_view text);
std::string Brief(const Error& error);

// One step's processes in this replica. Step 0 is closed by the supervisor; the others end by themselves.
class Step {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  Step(const StepContext& context, pb::Start start);

  void Launch(pb::ExecEnvironment exec_env);
  // In place of Launch.
  void Fail(const Error& error);

  void Watch(std::vector<pollfd>& watched, Clock::time_point& deadline);
  // Whether a spool grew.
  bool OnPoll(std::span<const pollfd> watched);
  // Null unless the process is one of its own.
  const pb::Process* OnExit(pid_t pid, int wait_status);
  // Acts on its deadlines and exits. Whether its status has changed.
  bool Advance();

  void Obey(const pb::Steps::Wanted& wanted);
  void Signal(int number, bool whole_groups = true) const;
  // TERM now. KILL follows after the grace, except for step 0.
  void Stop(bool with_term = true);
  void Note(std::string_view text);
  void OnJobTimeLimit();

  void Drain();
  [[nodiscard]] bool stalled() const { return std::ranges::any_of(outputs_, &Output::stalled); }
  void FinishCopies();
  // Its output is final.
  void Close();

  [[nodiscard]] bool AnyRunning() const {
    return !std::ranges::all_of(status_.processes(), &pb::Process::has_exit_code);
  }
  [[nodiscard]] bool awaits_launch() const { return !status_.ended() && status_.processes().empty(); }
  [[nodiscard]] const pb::Start& start() const { return start_; }
  [[nodiscard]] const pb::StepStatus& status() const { return status_; }
  // The user's files that get its output.
  [[nodiscard]] const std::set<std::string>& copies() const { return copies_; }
  StepIo& step_io() { return step_io_; }

 private:
  struct Streams {
    Fd input;
    Fd output;
    Fd error;
  };

  Result<Streams> OpenStreams(const pb::ProcessLaunch& launch, bool has_pty, Output& output);
  Result<Fd> OpenTerminal(Output& output);
  Result<pid_t> Spawn(const pb::ProcessLaunch& launch, const pb::ExecEnvironment& exec_env);
  [[nodiscard]] std::string Mark() const;
  [[nodiscard]] mode_t Umask() const;
  void KillAll() const;

  const StepContext& context_;
  pb::Start start_;
  pb::StepStatus status_;
  // One for each process.
  std::vector<Output> outputs_;
  std::set<std::string> copies_;
  StepIo step_io_;
  Clock::time_point stop_time_ = kNever;
  Clock::time_point time_limit_ = kNever;
  Clock::time_point kill_time_ = kNever;
  int signals_sent_ = 0;
  bool stopping_ = false;
};

}  // namespace muster::supervisor
