// Launches, watches and stops the processes of one step in one replica. Step 0 is the job's own command.
#pragma once

#include <algorithm>
#include <set>

#include "nodeagent/supervisor/output.h"
#include "nodeagent/supervisor/pmi_link.h"
#include "nodeagent/supervisor/step_context.h"
#include "nodeagent/supervisor/step_io.h"

namespace muster::supervisor {

// Makes a text or an error into one printable line that is short enough for a ReplicaStatus.
std::string Brief(std::string_view text);
std::string Brief(const Error& error);

// The supervisor closes step 0. Any other step closes itself in Advance, once its processes have ended.
class Step {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  Step(const StepContext& context, pb::Start start);

  // Starts the processes. A process that cannot start is recorded as ended, with its error.
  void Launch(pb::ExecEnvironment exec_env);
  // In place of Launch: ends the step with `error`.
  void Fail(const Error& error);

  void Watch(std::vector<pollfd>& watched, Clock::time_point& deadline);
  // Handles the result of the poll that Watch prepared. Returns whether a spool grew.
  bool OnPoll(std::span<const pollfd> watched);
  // Records the exit of a reaped child. Returns its process, or null if `pid` is not of this step.
  const pb::Process* OnExit(pid_t pid, int wait_status);
  // Acts on the step's deadlines and exits. Returns whether its status has changed.
  bool Advance();

  // Sends the signals of `wanted` that have not been sent yet, and schedules its stop.
  void Obey(const pb::Steps::Wanted& wanted);
  void Signal(int number, bool whole_groups = true) const;
  // Sends SIGTERM now, if `with_term`. SIGKILL follows after the grace period, except in step 0, which the
  // supervisor kills.
  void Stop(bool with_term = true);
  // Adds a line to the log of the step's first process.
  void Note(std::string_view text);
  void OnJobTimeLimit();

  void Drain();
  void EndObserving();
  [[nodiscard]] bool stalled() const { return std::ranges::any_of(outputs_, &Output::stalled); }
  // These are as in Output.
  bool CloseCopies(Millis patience);
  void AbandonCopies();
  void DropCopies();
  void AllowBacklog() { std::ranges::for_each(outputs_, &Output::AllowBacklog); }
  // Records the final sizes of the spools, and marks the step as ended.
  void Close();

  [[nodiscard]] bool AnyRunning() const {
    return !std::ranges::all_of(status_.processes(), &pb::Process::has_exit_code);
  }
  [[nodiscard]] bool awaits_launch() const { return !status_.ended() && status_.processes().empty(); }
  [[nodiscard]] const pb::Start& start() const { return start_; }
  [[nodiscard]] const pb::StepStatus& status() const { return status_; }
  // The paths of the user's files that get a copy of the step's output.
  [[nodiscard]] const std::set<std::string>& copies() const { return copies_; }
  // As in StepIo.
  std::optional<pb::ExchangeResult> Answer(const pb::Exchange& exchange);

 private:
  struct Streams {
    Fd input;
    Fd output;
    Fd error;
  };

  Result<Streams> OpenStreams(const pb::ProcessLaunch& launch, bool has_pty, Output& output);
  Result<Fd> OpenTerminal(Output& output);
  [[nodiscard]] Observer::Subject SubjectOf(const pb::ProcessLaunch& launch,
                                            const pb::ExecEnvironment& exec_env, const std::string& program,
                                            const Environment& environment) const;
  Result<pid_t> Spawn(const pb::ProcessLaunch& launch, const pb::ExecEnvironment& exec_env);
  // For a process of a warm replica. Returns the pid of the waiter that runs it, or else has it record.
  std::optional<pid_t> StartWarm(const std::vector<std::string>& args, Environment& environment);
  [[nodiscard]] std::string Mark() const;
  [[nodiscard]] mode_t Umask() const;
  void KillAll() const;
  void StopEverywhereUnless(const Status& status);

  const StepContext& context_;
  pb::Start start_;
  pb::StepStatus status_;
  // One for each process.
  std::vector<Output> outputs_;
  std::set<std::string> copies_;
  StepIo step_io_;
  PmiLink pmi_;
  // Advance has yet to tell of an error in `status_`.
  bool has_new_error_ = false;
  Clock::time_point stop_time_ = kNever;
  Clock::time_point time_limit_ = kNever;
  Clock::time_point kill_time_ = kNever;
  int signals_sent_ = 0;
  bool stopping_ = false;
  // Its processes have ended, but not all of their output is in the user's files yet.
  bool awaits_copies_ = false;
};

}  // namespace muster::supervisor
