#include "nodeagent/supervisor/supervisor.h"

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "joblog/log_frames.h"
#include "nodeagent/contract/descendants.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;

// For what a process leaves behind when it exits by itself.
constexpr Millis kLeftoverGrace = 2s;
constexpr Millis kSampleInterval = 500ms;
// The grace of a replica that harms its node.
constexpr Millis kHaltGrace = 3s;

rusage UsageOfChildren() {
  rusage children{};
  getrusage(RUSAGE_CHILDREN, &children);
  return children;
}

int64_t CpuMillis(const rusage& usage) {
  const auto millis = [](const timeval& time) { return time.tv_sec * 1000 + time.tv_usec / 1000; };
  return millis(usage.ru_utime) + millis(usage.ru_stime);
}

}  // namespace

std::optional<pb::SupervisorPlan> Supervisor::Run() {
  status_.set_phase(pb::ReplicaStatus::PREPARING);
  status_.set_supervisor_pid(getpid());
  status_.set_takes_time_limit(true);
  earlier_cpu_ms_ = CpuMillis(UsageOfChildren());
  if (is_spare()) return ServeAsSpare();
  if (const Status prepared = Prepare(); !prepared.ok()) Fail(prepared.error());
  if (!over_) {
    // A replica that starts was not given up before this report, so no successor's wait has begun yet.
    fence_.Renew(Clock::now());
    status_.set_phase(pb::ReplicaStatus::PREPARED);
    Publish();
  }
  while (!over_) {
    Await(std::min(
        {time_limit_, warning_time_, kill_time_, sample_time_, stuck_check_time_, fence_.next_check(),
         profile_time_,
         status_.phase() == pb::ReplicaStatus::RUNNING && !stopping_ ? kept_.waiters.next_check() : kNever}));
    Turn();
  }
  Finish();
  return status_.parked() ? AwaitNextPlan() : std::nullopt;
}

void Supervisor::ShowActivity(const std::string& activity) {
  status_.mutable_progress()->set_activity(activity);
  Publish();
}

void Supervisor::Note(const std::string& text) {
  constexpr size_t kMostEarlyNotes = 50;
  if (steps_.command() != nullptr) return steps_.command()->Note(text);
  if (early_notes_.size() < kMostEarlyNotes) early_notes_.push_back(text);
}

void Supervisor::Await(Clock::time_point deadline) {
  std::vector<pollfd> watched;
  steps_.Watch(watched, deadline);
  watched.push_back({signals_.get(), POLLIN, 0});
  watched.push_back({stager_.fd(), POLLIN, 0});
  control_.Watch(watched);
  watched.push_back({view_.outside_writes().fd(), POLLIN, 0});
  const int64_t left = std::chrono::ceil<Millis>(deadline - Clock::now()).count();
  poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
  if (watched.back().revents != 0) view_.outside_writes().Take();
  if (steps_.OnPoll(watched)) control_.Notify(kOutputNotification);
}

void Supervisor::TakeSignals() {
  for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof(info)) > 0;) {
    got_stop_signal_ |= info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT;
  }
}

void Supervisor::Turn() {
  TakeSignals();
  // First, so that a process that has already exited is not taken for one that was told to.
  Reap();
  for (const pb::StageReport& report : stager_.TakeReports()) OnStageReport(report);
  ReplaceDeadStager();
  for (const pb::SupervisorOrder& order : TakeOrdersUnderLease()) Obey(order);
  if (is_spare() && !control_.has_agent()) Stop(Millis(0));
  if (got_stop_signal_ && !stopping_) {
    // As at a shutdown. The scheduler must not blame the peers that fail of it.
    if (AnyRunning() || steps_.command() == nullptr) status_.set_error("it was stopped on its node");
    status_.set_node_at_fault(!status_.error().empty());
    changed_ = true;
    Stop(Grace());
  }
  // A job that has filled the disk itself must get to its end, where its files make room for its output.
  if (steps_.stalled() && Clock::now() >= next_measurement_) {
    next_measurement_ = Clock::now() + 5s;
    if (MeasureTree(dir_.UserDir()).bytes >= 2 * Output::kBacklogBytes) steps_.ForEach(&Step::AllowBacklog);
  }
  if (Clock::now() >= sample_time_) {
    sample_time_ = Clock::now() + kSampleInterval;
    NoteUsage();
  }
  if (Clock::now() >= stuck_check_time_) KillStuckRanks();
  if (Clock::now() >= warning_time_) {
    warning_time_ = kNever;
    steps_.Signal(static_cast<int>(warning_.signal()), warning_.audience());
  }
  if (Clock::now() >= time_limit_) {
    time_limit_ = kNever;
    if (AnyRunning()) {
      *status_.mutable_timed_out_at() = ToTimestamp(WallMicros());
      steps_.command()->OnJobTimeLimit();
      changed_ = true;
      Stop(Grace());
    }
  }
  if (status_.phase() == pb::ReplicaStatus::RUNNING) StopRemainingProcesses();
  if (status_.phase() == pb::ReplicaStatus::RUNNING) AdvanceWaiters();
  changed_ |= steps_.Advance();
  if (any_exit_ && steps_.command() != nullptr && steps_.command()->start().idle() && !steps_.AnyOthers()) {
    any_exit_ = false;
    const bool busy = HasDescendants(Helpers());
    changed_ |= busy != status_.busy();
    status_.set_busy(busy);
  }
  if (changed_ && !over_) Publish();
}

void Supervisor::Obey(const pb::SupervisorOrder& order) {
  without_saving_ |= order.stop().without_saving();
  has_new_plan_ |= order.new_plan();
  if (order.has_stop()) may_restart_ = order.stop().may_restart();
  if (order.has_stop()) Stop(std::chrono::seconds(order.stop().grace_s()), order.stop().warning());
  if (order.stop().has_dead_peer() && stuck_check_time_ == kNever)
    stuck_check_time_ = Clock::now() + StuckRanks::kLookInterval;
  if (order.has_gpus_wait()) stuck_ranks_.SetGpusWait(order.gpus_wait());
  if (order.start() && status_.phase() == pb::ReplicaStatus::PREPARED && !over_) Launch();
  if (order.has_signal() && order.signal().sequence() > last_signal_) {
    last_signal_ = order.signal().sequence();
    steps_.Signal(static_cast<int>(order.signal().number()), order.signal().audience());
  }
  if (order.has_time_limit() && status_.phase() == pb::ReplicaStatus::RUNNING && !stopping_)
    SetTimeLimit(order.time_limit().time_limit_s());
  if (order.has_halt()) Halt(order.halt());
  if (order.steps() && status_.phase() == pb::ReplicaStatus::RUNNING) steps_.Reconcile();
}

void Supervisor::Launch() {
  const auto start = dir_.ReadStart();
  // Its agent could not write it.
  status_.set_node_at_fault(!start.ok());
  if (!start.ok()) return Fail(start.error());

  for (const auto& [name, content] : start->files()) {
    if (const Status written = job_user_.WriteOwned(Resolve(dir_.path(), name), content, 0600);
        !written.ok()) {
      return Fail(written.error());
    }
  }
  view_.CoverEnvironment(dir_, job_user_, plan_, exec_env_);
  view_.WatchOutside(dir_, plan_);
  if (exec_env_.container_pid() != 0 && !kept_.container_layer)
    kept_.container_layer.emplace(dir_, job_user_, plan_, exec_env_);
  if (const Status launched = steps_.Launch(*start); !launched.ok()) return Fail(launched.error());
  dir_.DropCredentials();
  status_.set_phase(pb::ReplicaStatus::RUNNING);
  if (cgroups_.job.LacksPeakMemory()) sample_time_ = Clock::now();
  for (const std::string& note : std::exchange(early_notes_, {})) Note(note);
  NameLogsToStager();
  launched_at_ = Clock::now();
  if (plan_.prepare().reports_profiles()) profile_time_ = launched_at_;
  warning_ = start->warning();
  SetTimeLimit(start->time_limit_s());
}

void Supervisor::SetTimeLimit(uint32_t seconds) {
  const Clock::time_point limit = seconds == 0 ? kNever : launched_at_ + std::chrono::seconds(seconds);
  // The order may be a repeat, after the warning has been sent.
  if (std::exchange(time_limit_, limit) == limit) return;
  warning_time_ =
      seconds == 0 || warning_.signal() == 0 ? kNever : limit - std::chrono::seconds(warning_.before_s());
}

void Supervisor::Halt(const pb::Halt& halt) {
  if (status_.phase() == pb::ReplicaStatus::PREPARING) {
    status_.set_error(halt.message());
    over_ = true;
  }
  if (!AnyRunning() && !steps_.AnyRunning()) return;
  if (!stopping_) *status_.mutable_halt() = halt;
  changed_ = true;
  Stop(std::min(Grace(), kHaltGrace));
}

void Supervisor::Stop(Millis grace, const pb::Warning& warning) {
  if (status_.phase() != pb::ReplicaStatus::RUNNING) over_ = true;
  time_limit_ = warning_time_ = kNever;
  kill_time_ = std::min(kill_time_, Clock::now() + grace);
  stopping_ = true;
  ending_.OnStop(true);
  if (std::exchange(steps_stopped_, true)) return;
  warned_groups_ = steps_.Stop(warning.signal() == 0);
  if (warning.signal() != 0) steps_.Signal(static_cast<int>(warning.signal()), warning.audience());
}

void Supervisor::KillStuckRanks() {
  for (const ProcessFacts& process : stuck_ranks_.Look(Helpers())) {
    Note(Format("killed process {}, which was waiting in a collective operation for a peer that has failed",
                process.pid));
    ending_.OnKill();
    SignalProcess(process, SIGKILL);
  }
  stuck_check_time_ = Clock::now() + StuckRanks::kLookInterval;
}

bool Supervisor::Reap() {
  while (true) {
    int wait_status = 0;
    const pid_t pid = waitpid(-1, &wait_status, WNOHANG | __WALL);
    if (pid <= 0) return pid == 0;
    stager_.OnExit(pid);
    kept_.waiters.OnExit(pid);
    any_exit_ = true;
    const pb::Process* process = steps_.OnExit(pid, wait_status);
    if (process != nullptr) ending_.OnExit(*process);
    // With the exit, so that the cause is never first reported as another.
    if (process != nullptr && process->exit_code() != 0) NoteUsage();
  }
}

// A launcher passes TERM on to its workers, so they hear from the supervisor only once it is gone.
void Supervisor::StopRemainingProcesses() {
  const bool has_children = Reap();
  if (!AnyRunning() && !std::exchange(steps_stopped_, true)) {
    warned_groups_ = steps_.Stop();
    kill_time_ = Clock::now() + std::min(Grace(), kLeftoverGrace);
  }
  over_ = !steps_.AnyRunning() && (!has_children || (!Helpers().empty() && !HasDescendants(Helpers())));
  if (over_) return;
  if (!steps_.AnyRunning() && !std::exchange(leftovers_warned_, true))
    SignalDescendants(SIGTERM, warned_groups_, Helpers());
  if (Clock::now() < kill_time_) return;
  if (stopping_) ending_.OnKill();
  steps_.command()->Signal(SIGKILL);
  cgroups_.job.Kill();
  SignalDescendants(SIGKILL, {}, Helpers());
  kill_time_ = Clock::now() + kKillAgain;
}

std::set<pid_t> Supervisor::Helpers() const {
  std::set<pid_t> helpers = kept_.waiters.pids();
  if (stager_.pid() != 0) helpers.insert(stager_.pid());
  return helpers;
}

void Supervisor::AdvanceWaiters() {
  if (!stopping_ && !over_) kept_.waiters.Advance(steps_.context());
  if (Clock::now() < profile_time_) return;
  profile_time_ = Clock::now() + 2s;
  pb::ImportProfiles profiles = Waiters::ReadProfiles(steps_.context());
  const auto is_known = [&known = status_.profiles().files()](const auto& file) {
    return known.contains(file.first) && known.at(file.first) == file.second;
  };
  if (std::ranges::all_of(profiles.files(), is_known)) return;
  *status_.mutable_profiles() = std::move(profiles);
  changed_ = true;
}

void Supervisor::NoteUsage() {
  pb::Usage usage = cgroups_.job.Usage().value_or(pb::Usage());
  const rusage children = UsageOfChildren();
  if (usage.cpu_ms() == 0) usage.set_cpu_ms(CpuMillis(children) - earlier_cpu_ms_);
  // That of the largest process, where nothing counts them together.
  if (!plan_.confinement().root().dirs().contains("memory")) {
    usage.set_peak_memory_mib(children.ru_maxrss >> 10);
  }
  usage.set_peak_memory_mib(std::max(usage.peak_memory_mib(), status_.usage().peak_memory_mib()));
  if (!AnyRunning()) usage.clear_memory_mib();
  *status_.mutable_usage() = usage;
}

void Supervisor::Fail(const Error& error) {
  status_.set_error(Brief(error));
  status_.set_error_exit_code(LaunchExitCode(error));
  if (const auto free = FreeBytes(dir_.path()); free.ok() && *free < kSegmentBytes) {
    status_.set_node_at_fault(true);
    // Every user sees a node's faults, so the job's own error stays out of them.
    status_.set_error("its disk is full");
  }
  over_ = true;
}

// If even the space set aside cannot be written, the agent will report the replica as lost.
void Supervisor::Publish() {
  steps_.Describe(status_);
  changed_ = !dir_.WriteStatus(status_).ok();
  control_.Notify(kStatusNotification);
}

}  // namespace muster::supervisor
