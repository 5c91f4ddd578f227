#include "nodeagent/supervisor/supervisor.h"

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_dirs.h"
#include "joblog/log_frames.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/jobs_unit.h"
#include "nodeagent/contract/site_scripts.h"
#include "nodeagent/supervisor/last_change.h"
#include "nodeagent/supervisor/script_dir.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;

// For what a process leaves behind when it exits by itself.
constexpr Millis kLeftoverGrace = 2s;
constexpr Millis kKillAgain = 100ms;

constexpr Millis kSampleInterval = 500ms;
// How long the last output may wait for a full or hung disk: of a replica that is being stopped, and of one
// that has ended by itself.
constexpr Millis kDiskPatienceAtStop = 2s;
constexpr Millis kDiskPatience = 45s;
// If the scheduler has the outcome by then, which is usual, the node's copy need not be synced.
constexpr Millis kSyncDelay = 1s;

// The grace of a replica that harms its node.
constexpr Millis kHaltGrace = 3s;

}  // namespace

void Supervisor::Run() {
  status_.set_phase(pb::ReplicaStatus::PREPARING);
  status_.set_supervisor_pid(getpid());
  status_.set_takes_time_limit(true);
  if (const Status prepared = Prepare(); !prepared.ok()) Fail(prepared.error());
  if (!over_) {
    status_.set_phase(pb::ReplicaStatus::PREPARED);
    Publish();
  }
  while (!over_) {
    Await(std::min({time_limit_, warning_time_, kill_time_, sample_time_}));
    Turn();
  }
  if (status_.phase() != pb::ReplicaStatus::RUNNING) dir_.DropCredentials();
  steps_.ForEach(&Step::Drain);
  steps_.ForEach(&Step::EndObserving);
  steps_.ForEach(&Step::Drain);
  CloseCopies();
  // What is left of the other steps must not hold up the end.
  changed_ |= steps_.Advance();
  steps_.Describe(status_);
  if (!status_.processes().empty()) NoteUsage();
  if (const std::string note = view_.KeepOwnTmp(dir_, job_user_, plan_); !note.empty()) Note(note);
  if (!status_.processes().empty() && HasFilesBesideScript(dir_, plan_.prepare(), job_user_)) {
    ShowActivity("saving the outputs");
    Note(KeepFilesBesideScript(dir_, plan_.prepare(), job_user_));
  }
  if (!status_.processes().empty() && status_.saves()) SaveFiles();
  EndStager();
  if (const std::vector<std::string> outside = view_.WrittenOutside(job_user_); !outside.empty()) {
    Note(
        Format("{} is outside the workspace, so it stays on {} and `muster pull` does not bring it; to keep "
               "such files, submit from a directory above",
               Quoted(outside.front()), plan_.prepare().placement().node()));
  }
  view_.Dismantle(dir_, job_user_);
  RunEpilog();
  Conclude();
}

void Supervisor::ShowActivity(const std::string& activity) {
  status_.mutable_progress()->set_activity(activity);
  Publish();
}

void Supervisor::RunEpilog() {
  if (needs_epilog_ && !plan_.site().epilog().empty()) {
    ShowActivity("running the node's epilog");
    if (std::string failure = supervisor::RunEpilog(plan_, status_); script_failure_.empty())
      script_failure_ = std::move(failure);
    status_.clear_progress();
  }
  status_.set_script_failure(script_failure_);
}

Status Supervisor::Prepare() {
  const Status moved = EnterJobsUnit(plan_.confinement().root());
  status_.set_node_at_fault(!moved.ok());
  MUSTER_TRY(moved);
  auto user = JobUser::Create(dir_, plan_);
  status_.set_node_at_fault(!user.ok() && user.error().code == ErrorCode::kUnavailable);
  MUSTER_ASSIGN(job_user_, std::move(user));
  needs_epilog_ = true;
  if (!plan_.site().prolog().empty()) {
    ShowActivity("running the node's prolog");
    script_failure_ = RunProlog(plan_);
    status_.clear_progress();
  }
  std::string trouble = script_failure_;
  for (const pb::Mount& mount : plan_.site().mounts()) {
    if (trouble.empty() && !Exists(mount.source()))
      trouble = Format("it lacks {}, which is one of its `mounts`", mount.source());
  }
  status_.set_node_at_fault(!trouble.empty());
  if (!trouble.empty()) return Error{ErrorCode::kFailed, trouble};
  MUSTER_ASSIGN(view_, JobView::Make(dir_, job_user_, plan_));
  if (!view_.notice().empty()) Note(view_.notice());
  plan_.mutable_node_env()->insert({{"MUSTER_CHECKPOINT_DIR", CheckpointDir(SeenFilesDir(plan_))},
                                    {"MUSTER_OUTPUT_DIR", OutputDir(SeenFilesDir(plan_))}});
  status_.set_saves(SavesFiles(plan_.prepare()));
  if (SavesThroughScheduler(plan_.prepare())) status_.set_files_dir(plan_.seen_user_dir());
  exec_env_ = PlainExecEnvironment(plan_);
  const uint64_t memory_mib = MemoryLimitMib(plan_.prepare());
  const bool staged = NeedsStager(plan_.prepare());
  Status confined = cgroups_.job.Create(memory_mib);
  if (confined.ok() && staged) {
    confined = cgroups_.stage.Create(StagerMemoryMib(plan_.prepare()));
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

Status Supervisor::StartStager(bool takes_over) {
  pb::StagePlan plan;
  *plan.mutable_plan() = plan_;
  plan.set_replica_dir(dir_.path());
  if (takes_over) *plan.mutable_prepared() = exec_env_;
  return stager_.Start({&cgroups_.stage, job_user_.rights(), nullptr, view_.namespaces()}, plan,
                       view_.original());
}

// The job may have killed it, and its gang cannot save without it.
void Supervisor::ReplaceDeadStager() {
  constexpr int kMostReplacements = 10;
  if (!status_.saves() || stager_.fd() >= 0 || !AnyRunning() || stagers_replaced_ > kMostReplacements) return;
  if (++stagers_replaced_ > kMostReplacements || !StartStager(true).ok())
    Note("the process that saves this replica's files has died, so they are saved only at its end");
  NameLogsToStager();
}

// They stay open, and would otherwise block every save.
void Supervisor::NameLogsToStager() {
  pb::StageOrder order;
  for (const std::string& path : steps_.command()->copies()) order.mutable_logs()->add_paths(path);
  if (order.has_logs() && status_.saves()) stager_.Order(order);
}

void Supervisor::Note(const std::string& text) {
  constexpr size_t kMostEarlyNotes = 50;
  if (steps_.command() != nullptr) return steps_.command()->Note(text);
  if (early_notes_.size() < kMostEarlyNotes) early_notes_.push_back(text);
}

void Supervisor::OnStageReport(const pb::StageReport& report) {
  const bool preparing = status_.phase() == pb::ReplicaStatus::PREPARING;
  if (report.has_note()) return Note(report.note());
  if ((report.has_attach() || report.has_show_data()) && preparing) {
    pb::StageOrder answer;
    *answer.mutable_attached() = report.has_attach() ? view_.Attach(dir_, job_user_, report.attach())
                                                     : view_.ShowData(job_user_, plan_, report.show_data());
    return stager_.Order(answer);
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
  if (!preparing) {
    status_.set_files_saved(report.finished().saved());
    *status_.mutable_files_ending() = report.finished().ending();
    status_.mutable_files_ending()->DiscardUnknownFields();
    return status_.set_files_trouble(Brief(report.finished().trouble()));
  }
  // Steps in other containers get them too.
  for (const auto& [name, value] : report.ready().data_variables()) {
    if (name.starts_with("MUSTER_DATA_")) (*plan_.mutable_node_env())[name] = value;
  }
  if (report.has_ready()) return exec_env_.CopyFrom(report.ready());
  Fail({ErrorCode::kFailed, report.failure().message()});
  status_.set_error_exit_code(std::clamp(report.failure().exit_code(), 1, 255));
  status_.set_error_output(std::string(
      WholeCharacters(std::string_view(report.failure().output()).substr(0, kMaxErrorOutputBytes))));
}

// All that can fail before the gang starts is tried as the user.
Status Supervisor::CheckReady() {
  const pb::Prepare& prepare = plan_.prepare();
  const auto check = [&]() -> Status {
    if (!prepare.program().empty() && !prepare.container().keep_entrypoint()) {
      const auto found = FindProgram(prepare.program(), SetupEnvironment(dir_, plan_, exec_env_)["PATH"],
                                     exec_env_.work_dir());
      if (IsMissing(found) && prepare.has_container())
        return Error{found.error().code, found.error().message, "check that the image has it"};
      MUSTER_TRY(found);
    }
    return NeedsStager(prepare) ? Status() : MakeFileDirs(dir_, prepare);
  };
  // This spares a fork where all is well. A child has the last word, as FUSE looks at the real user too.
  if (exec_env_.container_pid() == 0 && !view_.hides_programs() && prepare.make_dirs().empty() &&
      job_user_.AsUser([&] { return Exists(exec_env_.work_dir() + "/.") ? check() : Invalid(""); }).ok()) {
    return {};
  }
  return RunIn({nullptr, job_user_.rights(), &exec_env_, view_.namespaces()}, check);
}

void Supervisor::Await(Clock::time_point deadline) {
  std::vector<pollfd> watched;
  steps_.Watch(watched, deadline);
  watched.push_back({signals_.get(), POLLIN, 0});
  watched.push_back({stager_.fd(), POLLIN, 0});
  control_.Watch(watched);
  const int64_t left = std::chrono::ceil<Millis>(deadline - Clock::now()).count();
  poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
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
  for (const pb::SupervisorOrder& order : control_.TakeOrders()) Obey(order);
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
  changed_ |= steps_.Advance();
  if (any_exit_ && steps_.command() != nullptr && steps_.command()->start().idle() && !steps_.AnyOthers()) {
    any_exit_ = false;
    const bool busy = HasDescendants(stager_.pid());
    changed_ |= busy != status_.busy();
    status_.set_busy(busy);
  }
  if (changed_ && !over_) Publish();
}

void Supervisor::Obey(const pb::SupervisorOrder& order) {
  without_saving_ |= order.stop().without_saving();
  if (order.has_stop()) Stop(std::chrono::seconds(order.stop().grace_s()), order.stop().warning());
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
  if (const Status launched = steps_.Launch(*start); !launched.ok()) return Fail(launched.error());
  dir_.DropCredentials();
  status_.set_phase(pb::ReplicaStatus::RUNNING);
  if (cgroups_.job.LacksPeakMemory()) sample_time_ = Clock::now();
  for (const std::string& note : std::exchange(early_notes_, {})) Note(note);
  NameLogsToStager();
  launched_at_ = Clock::now();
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

bool Supervisor::Reap() {
  while (true) {
    int wait_status = 0;
    const pid_t pid = waitpid(-1, &wait_status, WNOHANG | __WALL);
    if (pid <= 0) return pid == 0;
    stager_.OnExit(pid);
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
  over_ = !steps_.AnyRunning() && (!has_children || (stager_.pid() != 0 && !HasDescendants(stager_.pid())));
  if (over_) return;
  if (!steps_.AnyRunning() && !std::exchange(leftovers_warned_, true))
    SignalDescendants(SIGTERM, warned_groups_, stager_.pid());
  if (Clock::now() < kill_time_) return;
  if (stopping_) ending_.OnKill();
  steps_.command()->Signal(SIGKILL);
  cgroups_.job.Kill();
  SignalDescendants(SIGKILL, {}, stager_.pid());
  kill_time_ = Clock::now() + kKillAgain;
}

// However long the scheduler is away. Only its order, or a stop on the node itself, cuts it short.
void Supervisor::SaveFiles() {
  pb::StageOrder finish;
  *finish.mutable_finish() = ending_.Describe(status_);
  Clock::time_point deadline = without_saving_ ? Clock::now() : kNever;
  Clock::time_point slow = Clock::now() + 400ms;
  staged_ = false;
  // The job may have killed the first.
  for (int tries = 0; tries < 2 && !staged_ && Clock::now() < deadline; ++tries) {
    if (stager_.fd() < 0 && !StartStager(true).ok()) break;
    if (stager_.pid() != 0) kill(stager_.pid(), SIGCONT);
    stager_.Order(finish);
    while (!staged_ && stager_.fd() >= 0 && Clock::now() < deadline) {
      if (changed_) Publish();
      if (got_stop_signal_) deadline = std::min(deadline, Clock::now() + Grace());
      Await(std::min(deadline, slow));
      if (Clock::now() >= slow) {
        // Or the scheduler would take it for a replica that does not die.
        if (!status_.has_progress()) status_.mutable_progress()->set_activity("saving the outputs");
        changed_ = true;
        slow = kNever;
      }
      TakeSignals();
      changed_ |= steps_.Advance();
      for (const pb::SupervisorOrder& order : control_.TakeOrders()) {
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
  usage.set_peak_memory_mib(std::max(usage.peak_memory_mib(), status_.usage().peak_memory_mib()));
  if (!AnyRunning()) usage.clear_memory_mib();
  *status_.mutable_usage() = usage;
}

void Supervisor::AwaitDisk(Millis patience, const std::function<bool()>& is_done) {
  for (const Clock::time_point start = Clock::now(); !is_done();) {
    if (Clock::now() - start > (stopping_ || got_stop_signal_ ? kDiskPatienceAtStop : patience)) return;
    steps_.Describe(status_);
    if (changed_) Publish();
    (void)AwaitReadable(signals_.get(), 100ms);
    TakeSignals();
    for (const pb::SupervisorOrder& order : control_.TakeOrders()) {
      stopping_ |= order.has_stop();
      without_saving_ |= order.stop().without_saving();
    }
  }
}

void Supervisor::CloseCopies() {
  AwaitDisk(kDiskPatience, [this] { return steps_.CloseCopies(100ms); });
  steps_.ForEach(&Step::AbandonCopies);
}

// The job itself may have filled the disk, so its files go first if the scheduler has them all.
void Supervisor::SpoolLastOutput() {
  const auto is_spooled = [this] {
    steps_.ForEach(&Step::Drain);
    return !steps_.stalled();
  };
  if (is_spooled()) return;
  for (const auto below : {TempDirOf, WorkspaceDir, CheckpointDir, OutputDir}) {
    if (below == TempDirOf || status_.files_saved())
      (void)job_user_.AsUser([&] { return RemoveTree(below(dir_.UserDir())); });
  }
  const auto has_failed = [](const pb::Process& process) { return process.exit_code() != 0; };
  AwaitDisk(std::ranges::any_of(status_.processes(), has_failed) ? 5 * kDiskPatienceAtStop : kDiskPatience,
            is_spooled);
}

void Supervisor::Conclude() {
  SpoolLastOutput();
  steps_.ForEach(&Step::Close);
  const auto was_cut_short = [](const pb::Process& process) {
    return process.exit_code() != 0 || process.prompted();
  };
  if (plan_.prepare().has_files() && std::ranges::any_of(status_.processes(), was_cut_short)) {
    if (const auto micros = LastChange(CheckpointDir(FilesDir(dir_, plan_.prepare())), job_user_))
      *status_.mutable_checkpointed_at() = ToTimestamp(*micros);
  }
  status_.set_phase(pb::ReplicaStatus::ENDED);
  *status_.mutable_ended_at() = ToTimestamp(WallMicros());
  Publish();
  cgroups_.Remove();
  signals_.Close();
  const Clock::time_point deadline = Clock::now() + kSyncDelay;
  for (control_.TakeOrders(); control_.has_agent() && Clock::now() < deadline; control_.TakeOrders()) {
    Await(deadline);
    steps_.Advance();
  }
  if (!dir_.IsDisowned()) (void)dir_.Sync();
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
