#include "nodeagent/supervisor/supervisor.h"

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "common/job_dirs.h"
#include "common/log_frames.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "nodeagent/supervisor/descendants.h"
#include "nodeagent/supervisor/habitat.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;

// For what a process leaves behind when it exits by itself.
constexpr Millis kLeftoverGrace = 2s;
constexpr Millis kKillAgain = 100ms;

// If the scheduler has the outcome by then, which is usual, the node's copy need not be synced.
constexpr Millis kSyncDelay = 1s;

// Podman and pip need room, however little the job does.
constexpr uint64_t kStagerMemoryMib = 2048;

std::string Brief(std::string_view text) { return Shorten(Printable(text), kMaxErrorWidth); }
std::string Brief(const Error& error) { return Brief(error.Line()); }

void SetEnded(pb::Process& process, int exit_code) {
  process.set_exit_code(exit_code);
  *process.mutable_ended_at() = ToTimestamp(WallMicros());
}

}  // namespace

void Supervisor::Run() {
  status_.set_phase(pb::ReplicaStatus::PREPARING);
  status_.set_supervisor_pid(getpid());
  if (const Status prepared = Prepare(); !prepared.ok()) Fail(prepared.error());
  if (!over_) {
    status_.set_phase(pb::ReplicaStatus::PREPARED);
    Publish();
  }
  while (!over_) {
    Await(std::min(time_limit_, kill_time_));
    Turn();
  }
  DrainOutput();
  for (Output& output : outputs_) output.Finish();
  if (!status_.processes().empty()) NoteUsage();
  if (!status_.processes().empty() && FilesTravel(plan_.prepare())) SaveFiles();
  EndStager();
  Conclude();
}

Status Supervisor::Prepare() {
  MUSTER_ASSIGN(tenant_, Tenant::MoveIn(dir_, plan_));
  habitat_ = PlainHabitat(dir_, plan_);
  const uint64_t memory_mib = plan_.prepare().placement().memory_mib();
  const bool staged = NeedsStager(plan_.prepare());
  Status confined = cgroups_.job.Create(memory_mib);
  if (confined.ok() && staged) {
    confined = cgroups_.stage.Create(memory_mib == 0 ? 0 : std::max(memory_mib, kStagerMemoryMib));
  }
  status_.set_node_at_fault(!confined.ok());
  MUSTER_TRY(confined);
  if (!staged) return CheckReady();
  // From here on the agent orders a stop, instead of killing the supervisor.
  Publish();
  MUSTER_TRY(StartStager(false));
  while (!staged_ && !over_) {
    if (stager_.fd() < 0) {
      return Error{ErrorCode::kFailed, "the process that prepared it was killed",
                   "it may have run out of memory"};
    }
    Await(kNever);
    Turn();
  }
  return over_ ? Status() : CheckReady();
}

Status Supervisor::StartStager(bool only_save) {
  pb::StagePlan plan;
  *plan.mutable_plan() = plan_;
  plan.set_replica_dir(dir_.path());
  plan.set_only_save(only_save);
  return stager_.Start({&cgroups_.stage, tenant_.rights()}, plan);
}

void Supervisor::OnStageReport(const pb::StageReport& report) {
  const bool preparing = status_.phase() == pb::ReplicaStatus::PREPARING;
  if (report.has_note()) {
    if (!outputs_.empty() && outputs_[0].size() < 2 * plan_.prepare().log_quota_bytes()) {
      outputs_[0].Note(Brief(report.note()));
    }
    return;
  }
  if (staged_) return;
  changed_ = true;
  status_.clear_progress();
  if (report.has_progress()) {
    status_.mutable_progress()->set_activity(
        Shorten(Printable(report.progress().activity()), kMaxErrorWidth / 2));
    status_.mutable_progress()->set_extent(
        Shorten(Printable(report.progress().extent()), kMaxErrorWidth / 2));
    status_.mutable_progress()->set_output(Brief(report.progress().output()));
    return;
  }
  staged_ = true;
  if (!preparing) return status_.set_files_saved(report.saved());
  if (report.has_ready()) return habitat_.CopyFrom(report.ready());
  Fail({ErrorCode::kFailed, report.failure().message()});
  status_.set_error_exit_code(std::clamp(report.failure().exit_code(), 1, 255));
  status_.set_error_output(std::string(
      WholeCharacters(std::string_view(report.failure().output()).substr(0, kMaxErrorOutputBytes))));
}

// All that can fail before the gang starts is tried as the user, in a child.
Status Supervisor::CheckReady() {
  const pb::Prepare& prepare = plan_.prepare();
  return RunIn({nullptr, tenant_.rights(), &habitat_}, [&]() -> Status {
    if (!prepare.program().empty() && !prepare.container().keep_entrypoint()) {
      const auto found = FindProgram(prepare.program(), SetupEnvironment(dir_, plan_, habitat_)["PATH"],
                                     habitat_.work_dir());
      if (IsMissing(found) && prepare.has_container())
        return Error{found.error().code, found.error().message, "check that the image has it"};
      MUSTER_TRY(found);
    }
    return NeedsStager(prepare) ? Status() : MakeFileDirs(dir_, prepare);
  });
}

void Supervisor::Await(Clock::time_point deadline) {
  std::vector<pollfd> watched;
  watched.reserve(outputs_.size() + 4);
  for (const Output& output : outputs_) watched.push_back({output.Watch(deadline), POLLIN, 0});
  watched.push_back({signals_.get(), POLLIN, 0});
  watched.push_back({stager_.fd(), POLLIN, 0});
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
  for (const pb::StageReport& report : stager_.TakeReports()) OnStageReport(report);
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
  without_saving_ |= order.stop().without_saving();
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
    if (const Status written = tenant_.Give(Resolve(dir_.path(), name), content, 0600); !written.ok()) {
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
    const Result<pid_t> pid = Spawn(*start, launch);
    if (pid.ok()) {
      process.set_pid(*pid);
    } else {
      process.set_error(Brief(pid.error()));
      SetEnded(process, LaunchExitCode(pid.error()));
    }
  }
}

Result<pid_t> Supervisor::Spawn(const pb::Start& start, const pb::ProcessLaunch& launch) {
  const pb::Prepare& prepare = plan_.prepare();
  Output& output = outputs_.emplace_back();
  const auto pipe = output.Open(dir_.SpoolPath(start.step(), launch.rank()), prepare.log_quota_bytes());
  // In a snapshot or an image, the file would be lost.
  const bool lasts =
      prepare.snapshot().empty() && (!prepare.has_container() || IsWithin(prepare.chdir(), prepare.dir()));
  const auto open_copy = [&] {
    return output.OpenCopy(launch, lasts ? habitat_.work_dir() : OutputDir(FilesDir(dir_, prepare)));
  };
  Status opened = pipe.ok() ? Status() : pipe.error();
  if (opened.ok() && !launch.output().empty()) opened = tenant_.AsUser(open_copy);
  if (!opened.ok()) return Error{ErrorCode::kFailed, opened.error().message};
  const Environment environment = ProcessEnvironment(dir_, plan_, habitat_, start, launch);
  const std::vector<std::string> args =
      CommandLine(prepare, habitat_, {start.args().begin(), start.args().end()});
  return Fork({&cgroups_.job, tenant_.rights(), &habitat_},
              [&] { return Exec(args, environment, pipe->get(), pipe->get()); });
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
    stager_.OnExit(pid);
    for (pb::Process& process : *status_.mutable_processes()) {
      if (process.has_exit_code() || std::cmp_not_equal(process.pid(), pid)) continue;
      process.set_signal(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
      SetEnded(process, WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
      // With the exit, so that the cause is never first reported as another.
      if (process.exit_code() != 0) NoteUsage();
      changed_ = true;
    }
  }
}

// A launcher passes TERM on to its workers, so they hear from the supervisor only once it is gone.
void Supervisor::ClearAway() {
  over_ = !Reap() || (stager_.pid() != 0 && !AnyRunning() && !HasDescendants(stager_.pid()));
  if (over_) return;
  if (!AnyRunning() && !std::exchange(leftovers_warned_, true)) {
    SignalDescendants(SIGTERM, warned_groups_, stager_.pid());
    if (!stopping_) kill_time_ = Clock::now() + std::min(Grace(), kLeftoverGrace);
  }
  if (Clock::now() < kill_time_) return;
  SignalProcesses(SIGKILL);
  cgroups_.job.Kill();
  SignalDescendants(SIGKILL, {}, stager_.pid());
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

// However long the scheduler is away. Only its order, or a stop on the node itself, cuts it short.
void Supervisor::SaveFiles() {
  const auto is_success = [](const pb::Process& process) {
    return process.exit_code() == 0 && !process.prompted();
  };
  Clock::time_point deadline = without_saving_ ? Clock::now() : kNever;
  Clock::time_point slow = Clock::now() + 400ms;
  staged_ = false;
  // The job may have killed the first.
  for (int tries = 0; tries < 2 && !staged_ && Clock::now() < deadline; ++tries) {
    if (stager_.fd() < 0 && !StartStager(true).ok()) break;
    if (stager_.pid() != 0) kill(stager_.pid(), SIGCONT);
    stager_.OrderSave(std::ranges::all_of(status_.processes(), is_success));
    while (!staged_ && stager_.fd() >= 0 && Clock::now() < deadline) {
      if (changed_) Publish();
      if (told_to_stop_) deadline = std::min(deadline, Clock::now() + Grace());
      Await(std::min(deadline, slow));
      if (Clock::now() >= slow) {
        // Or the scheduler would take it for a replica that does not die.
        if (!status_.has_progress()) status_.mutable_progress()->set_activity("saving the outputs");
        changed_ = true;
        slow = kNever;
      }
      TakeSignals();
      for (const pb::SupervisorOrder& order : doorbell_.TakeOrders()) {
        if (order.stop().without_saving()) deadline = Clock::now();
      }
      for (const pb::StageReport& report : stager_.TakeReports()) OnStageReport(report);
    }
  }
}

// With its container, and whatever a setup left running.
void Supervisor::EndStager() {
  while (Reap()) {
    cgroups_.Kill();
    SignalDescendants(SIGKILL, {}, 0);
    (void)AwaitReadable(signals_.get(), kKillAgain);
    TakeSignals();
  }
  stager_ = {};
  status_.clear_progress();
}

void Supervisor::NoteUsage() {
  pb::Usage usage = cgroups_.job.Usage().value_or(pb::Usage());
  rusage children{};
  getrusage(RUSAGE_CHILDREN, &children);
  const auto millis = [](const timeval& time) { return time.tv_sec * 1000 + time.tv_usec / 1000; };
  if (usage.cpu_ms() == 0) usage.set_cpu_ms(millis(children.ru_utime) + millis(children.ru_stime));
  // That of the largest process, where nothing counts them together.
  if (!plan_.confinement().root().dirs().contains("memory")) {
    usage.set_peak_memory_mib(children.ru_maxrss >> 10);
  }
  if (!AnyRunning()) usage.clear_memory_mib();
  *status_.mutable_usage() = usage;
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
  }
  outputs_.clear();
  status_.set_phase(pb::ReplicaStatus::ENDED);
  *status_.mutable_ended_at() = ToTimestamp(WallMicros());
  Publish();
  cgroups_.Remove();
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
