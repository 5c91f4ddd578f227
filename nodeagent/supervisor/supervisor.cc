#include "nodeagent/supervisor/supervisor.h"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "common/log_frames.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "nodeagent/supervisor/descendants.h"
#include "nodeagent/supervisor/spawn.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;

// For what a process leaves behind when it exits by itself.
constexpr Millis kLeftoverGrace = 2s;
constexpr Millis kKillAgain = 100ms;

// If the scheduler has the outcome by then, which is usual, the node's copy need not be synced.
constexpr Millis kSyncDelay = 1s;

std::string Brief(const Error& error) { return Shorten(Printable(error.Line()), kMaxErrorWidth); }

void SetEnded(pb::Process& process, int exit_code) {
  process.set_exit_code(exit_code);
  *process.mutable_ended_at() = ToTimestamp(WallMicros());
}

}  // namespace

void Supervisor::Run() {
  status_.set_phase(pb::ReplicaStatus::PREPARED);
  if (const Status prepared = Prepare(dir_, plan_); !prepared.ok()) Fail(prepared.error());
  if (!over_) Publish();
  while (!over_) {
    Await(std::min(time_limit_, kill_time_));
    Turn();
  }
  Conclude();
}

void Supervisor::Await(Clock::time_point deadline) {
  std::vector<pollfd> watched;
  watched.reserve(outputs_.size() + 3);
  for (const Output& output : outputs_) watched.push_back({output.Watch(deadline), POLLIN, 0});
  watched.push_back({signals_.get(), POLLIN, 0});
  doorbell_.Watch(watched);
  const int64_t left = std::chrono::ceil<Millis>(deadline - Clock::now()).count();
  poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
  bool grew = false;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (watched[i].revents != 0 || outputs_[i].stalled()) grew |= outputs_[i].Pump();
  }
  if (grew) doorbell_.Ring(kOutputBell);
}

void Supervisor::TakeSignals() {
  for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof(info)) > 0;) {
    told_to_stop_ |= info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT;
  }
}

void Supervisor::Turn() {
  TakeSignals();
  // First, so that a process that has already exited is not taken for one that was told to.
  Reap();
  for (const pb::SupervisorOrder& order : doorbell_.TakeOrders()) Obey(order);
  if (told_to_stop_ && !stopping_) {
    // As at a shutdown. The scheduler must not blame the peers that fail of it.
    if (AnyRunning() || status_.processes().empty()) status_.set_error("it was stopped on its node");
    status_.set_node_at_fault(!status_.error().empty());
    changed_ = true;
    Stop(Grace());
  }
  if (Clock::now() >= time_limit_) {
    time_limit_ = kNever;
    if (AnyRunning()) {
      *status_.mutable_timed_out_at() = ToTimestamp(WallMicros());
      changed_ = true;
      Stop(Grace());
    }
  }
  if (status_.phase() == pb::ReplicaStatus::RUNNING) ClearAway();
  if (changed_ && !over_) Publish();
}

void Supervisor::Obey(const pb::SupervisorOrder& order) {
  if (order.has_stop()) Stop(std::chrono::seconds(order.stop().grace_s()));
  if (order.start() && status_.phase() == pb::ReplicaStatus::PREPARED && !over_) Launch();
  if (order.has_signal() && order.signal().sequence() > last_signal_) {
    last_signal_ = order.signal().sequence();
    SignalProcesses(static_cast<int>(order.signal().number()));
  }
}

void Supervisor::Launch() {
  const auto start = dir_.ReadStart();
  // Its agent could not write it.
  status_.set_node_at_fault(!start.ok());
  if (!start.ok()) return Fail(start.error());
  for (const auto& [name, content] : start->files()) {
    if (const Status written = WriteFile(Resolve(dir_.path(), name), content); !written.ok()) {
      return Fail(written.error());
    }
  }
  status_.set_phase(pb::ReplicaStatus::RUNNING);
  changed_ = true;
  if (start->time_limit_s() > 0) time_limit_ = Clock::now() + std::chrono::seconds(start->time_limit_s());
  for (const pb::ProcessLaunch& launch : start->processes()) {
    pb::Process& process = *status_.add_processes();
    process.set_step(start->step());
    process.set_rank(launch.rank());
    const auto pipe = outputs_.emplace_back().Open(dir_.SpoolPath(start->step(), launch.rank()), launch,
                                                   WorkDir(plan_), plan_.prepare().log_quota_bytes());
    const Result<pid_t> pid = pipe.ok() ? Spawn(plan_, *start, launch, pipe->get())
                                        : Error{ErrorCode::kFailed, pipe.error().message};
    if (pid.ok()) {
      process.set_pid(*pid);
    } else {
      process.set_error(Brief(pid.error()));
      SetEnded(process, LaunchExitCode(pid.error()));
    }
  }
}

void Supervisor::Stop(Millis grace) {
  if (status_.phase() != pb::ReplicaStatus::RUNNING) over_ = true;
  time_limit_ = kNever;
  kill_time_ = std::min(kill_time_, Clock::now() + grace);
  if (std::exchange(stopping_, true)) return;
  for (pb::Process& process : *status_.mutable_processes()) {
    if (process.has_exit_code()) continue;
    process.set_prompted(true);
    warned_groups_.insert(static_cast<pid_t>(process.pid()));
  }
  SignalProcesses(SIGTERM);
  SignalProcesses(SIGCONT);
}

// A child that has not been reaped keeps its number, so the group cannot be a stranger's.
void Supervisor::SignalProcesses(int number) const {
  for (const pb::Process& process : status_.processes()) {
    if (!process.has_exit_code()) killpg(static_cast<pid_t>(process.pid()), number);
  }
}

bool Supervisor::Reap() {
  while (true) {
    int wait_status = 0;
    const pid_t pid = waitpid(-1, &wait_status, WNOHANG | __WALL);
    if (pid <= 0) return pid == 0;
    for (pb::Process& process : *status_.mutable_processes()) {
      if (process.has_exit_code() || std::cmp_not_equal(process.pid(), pid)) continue;
      process.set_signal(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
      SetEnded(process, WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
      changed_ = true;
    }
  }
}

// A launcher passes TERM on to its workers, so they hear from the supervisor only once it is gone.
void Supervisor::ClearAway() {
  over_ = !Reap();
  if (over_) return;
  if (!AnyRunning() && !std::exchange(leftovers_warned_, true)) {
    SignalDescendants(SIGTERM, warned_groups_);
    if (!stopping_) kill_time_ = Clock::now() + std::min(Grace(), kLeftoverGrace);
  }
  if (Clock::now() < kill_time_) return;
  SignalProcesses(SIGKILL);
  SignalDescendants(SIGKILL, {});
  kill_time_ = Clock::now() + kKillAgain;
}

void Supervisor::DrainOutput() {
  // More than the largest pipe holds. Only a stranger that was handed the pipe can write on.
  constexpr int kMaxFrames = 1024;
  for (Output& output : outputs_) {
    for (int frames = 0; frames < kMaxFrames && output.Pump(); ++frames) {
    }
  }
}

void Supervisor::Conclude() {
  // On a full disk the last output waits here until there is room, however long.
  for (DrainOutput(); std::ranges::any_of(outputs_, &Output::stalled) && !told_to_stop_; DrainOutput()) {
    if (changed_) Publish();
    (void)AwaitReadable(signals_.get(), 1s);
    TakeSignals();
    doorbell_.TakeOrders();
  }
  for (int i = 0; i < status_.processes_size(); ++i) {
    status_.mutable_processes(i)->set_log_bytes(outputs_[i].size());
    outputs_[i].Finish();
  }
  outputs_.clear();
  status_.set_phase(pb::ReplicaStatus::ENDED);
  *status_.mutable_ended_at() = ToTimestamp(WallMicros());
  Publish();
  signals_.Close();
  const Clock::time_point deadline = Clock::now() + kSyncDelay;
  for (doorbell_.TakeOrders(); doorbell_.has_agent() && Clock::now() < deadline; doorbell_.TakeOrders()) {
    Await(deadline);
  }
  if (!dir_.IsDisowned()) (void)dir_.Sync();
}

void Supervisor::Fail(const Error& error) {
  status_.set_error(Brief(error));
  status_.set_error_exit_code(LaunchExitCode(error));
  if (const auto free = FreeBytes(dir_.path()); free.ok() && *free < kSegmentBytes) {
    status_.set_node_at_fault(true);
  }
  over_ = true;
}

// If even the space set aside cannot be written, the agent will report the replica as lost.
void Supervisor::Publish() {
  changed_ = !dir_.WriteStatus(status_).ok();
  doorbell_.Ring(kStatusBell);
}

bool Supervisor::AnyRunning() const {
  return !std::ranges::all_of(status_.processes(), &pb::Process::has_exit_code);
}

}  // namespace muster::supervisor
