#include "nodeagent/supervisor/step.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/supervisor/login_env.h"
#include "nodeagent/supervisor/relay.h"
#include "nodeagent/supervisor/sftp_server.h"
#include "nodeagent/supervisor/waiters.h"

namespace muster::supervisor {
namespace {

// What a step leaves behind is found by this.
constexpr const char* kMarkVariable = "MUSTER_STEP_MARK";

void SetEnded(pb::Process& process, int exit_code) {
  process.set_exit_code(exit_code);
  *process.mutable_ended_at() = ToTimestamp(WallMicros());
}

Status TakeInput(const Fd& given, const std::string& path) {
  // A named pipe without a writer must not stop the supervisor, which waits for the exec.
  MUSTER_ASSIGN(const Fd file, path.empty() ? Fd() : Open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  if (file.valid()) fcntl(file.get(), F_SETFL, 0);
  const int fd = file.valid() ? file.get() : given.get();
  return fd < 0 || dup2(fd, STDIN_FILENO) >= 0 ? Status() : SystemError("cannot pass on its input");
}

}  // namespace

std::string Brief(std::string_view text) { return Shorten(Printable(text), kMaxErrorWidth); }
std::string Brief(const Error& error) { return Brief(error.Line()); }

Step::Step(const StepContext& context, pb::Start start) : context_(context), start_(std::move(start)) {
  status_.set_number(start_.step());
  pb::StepCommand& command = *start_.mutable_command();
  const auto bring_here = [&](std::string& text) {
    text = ReplaceAll(text, command.origin_dir(), context.dir.path());
  };
  std::ranges::for_each(*command.mutable_args(), bring_here);
  for (auto& [name, value] : *command.mutable_env()) bring_here(value);
  bring_here(*command.mutable_chdir());
  if (!command.has_container()) return;
  for (pb::Mount& mount : *command.mutable_container()->mutable_mounts()) bring_here(*mount.mutable_source());
}

void Step::Launch(pb::ExecEnvironment exec_env) {
  const pb::StepCommand& command = start_.command();
  if (!command.chdir().empty())
    exec_env.set_work_dir(Resolve(exec_env.work_dir(), SeenPath(context_.plan, command.chdir())));
  if (command.time_limit_s() > 0) time_limit_ = Clock::now() + std::chrono::seconds(command.time_limit_s());
  if (command.has_pmi()) {
    const Status opened =
        pmi_.Open(context_, start_, exec_env.container_pid() != 0, Format("{}={}", kMarkVariable, Mark()));
    if (!opened.ok()) return Fail(opened.error());
    status_.set_pmi_port(pmi_.peers_port());
  }
  for (const pb::ProcessLaunch& launch : start_.processes()) {
    pb::Process& process = *status_.add_processes();
    process.set_step(start_.step());
    process.set_rank(launch.rank());
    const Result<pid_t> pid = Spawn(launch, exec_env);
    if (pid.ok()) {
      process.set_pid(*pid);
    } else {
      process.set_error(Brief(pid.error()));
      SetEnded(process, LaunchExitCode(pid.error()));
    }
  }
  start_.clear_command();
  start_.clear_job_env();
}

void Step::Fail(const Error& error) {
  status_.set_error(Brief(error));
  status_.set_ended(true);
}

Result<Fd> Step::OpenTerminal(Output& output) {
  Fd master;
  // It belongs to whoever opens it.
  MUSTER_TRY(context_.job_user.AsUser([&]() -> Status {
    MUSTER_ASSIGN(master, Open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK));
    return {};
  }));
  Fd slave(unlockpt(master.get()) == 0 ? ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)
                                       : -1);
  Fd twin(fcntl(master.get(), F_DUPFD_CLOEXEC, 0));
  if (!slave.valid() || !twin.valid()) return SystemError("cannot make a terminal");
  const winsize usual{24, 80};
  ioctl(master.get(), TIOCSWINSZ, &usual);
  Resize(master.get(), start_.command().pty());
  output.ReadFrom(std::move(master));
  step_io_.AddTerminal(std::move(twin));
  return slave;
}

Result<Step::Streams> Step::OpenStreams(const pb::ProcessLaunch& launch, bool has_pty, Output& output) {
  const pb::Prepare& prepare = context_.plan.prepare();
  MUSTER_TRY(output.Open(context_.dir.SpoolPath(start_.step(), launch.rank()), prepare.log_quota_bytes()));
  if (!launch.output().empty() || !launch.error().empty()) {
    // The supervisor cannot reach into an image, so there the file goes to the outputs.
    const std::string base =
        WorksInImage(prepare) ? OutputDir(SeenFilesDir(context_.plan)) : context_.exec_env.work_dir();
    const auto locate = [&](const std::string& name) {
      return *copies_
                  .insert(RealPath(context_.dir, context_.plan, SeenPath(context_.plan, Resolve(base, name))))
                  .first;
    };
    MUSTER_TRY(output.OpenCopies(launch, context_.job_user, Umask(), locate));
  }
  if (start_.command().paced()) output.SetReadOffset(0);
  Streams streams;
  if (has_pty) {
    MUSTER_ASSIGN(streams.output, OpenTerminal(output));
    return streams;
  }
  MUSTER_ASSIGN(streams.input, start_.command().input() && !start_.command().has_pty()
                                   ? step_io_.AddInput(start_.kind() == pb::Step::STREAM)
                                   : Fd());
  MUSTER_ASSIGN(streams.output,
                start_.kind() == pb::Step::STREAM ? step_io_.AddOutput() : output.AddPipe(Output::kOut));
  // One pipe keeps the two in order.
  MUSTER_ASSIGN(streams.error,
                start_.step() != 0 || !launch.error().empty() ? output.AddPipe(Output::kError) : Fd());
  return streams;
}

Observer::Subject Step::SubjectOf(const pb::ProcessLaunch& launch, const pb::ExecEnvironment& exec_env,
                                  const std::string& program, const Environment& environment) const {
  const pb::Prepare& prepare = context_.plan.prepare();
  const auto locate = [&context = context_, container = exec_env.container_pid()](const std::string& seen) {
    return container != 0 ? Format("/proc/{}/root{}", container, seen)
                          : context.view.PathOnNode(context.dir, context.plan, seen);
  };
  Observer::Subject subject{program,
                            environment,
                            exec_env.work_dir(),
                            locate,
                            {},
                            exec_env.image_digest(),
                            prepare.payload().pins(),
                            exec_env.virtual_env()};
  if (!launch.reads_loggers()) return subject;
  const std::string files = FilesDir(context_.dir, prepare);
  subject.roots = {{OutputDir(files)}, {CheckpointDir(files)}};
  if (!prepare.snapshot().empty() && !WorksInImage(prepare)) {
    subject.roots.push_back({WorkspaceDir(context_.dir.UserDir())});
  } else if (exec_env.work_dir() != "/") {
    subject.roots.push_back({locate(exec_env.work_dir()), !WorksInImage(prepare)});
  }
  return subject;
}

Result<pid_t> Step::Spawn(const pb::ProcessLaunch& launch, const pb::ExecEnvironment& exec_env) {
  Output& output = outputs_.emplace_back();
  if (start_.idle()) {
    MUSTER_TRY(output.Open(context_.dir.SpoolPath(0, launch.rank()), 0));
    return 0;
  }
  const pb::StepCommand& command = start_.command();
  const bool has_pty = launch.pty() || (command.has_pty() && launch.rank() == 0);
  const auto streams = OpenStreams(launch, has_pty, output);
  if (!streams.ok()) return Error{ErrorCode::kFailed, streams.error().message};
  Environment environment = ProcessEnvironment(context_.dir, context_.plan, exec_env, start_, launch);
  if (start_.step() != 0) environment[kMarkVariable] = Mark();
  pmi_.AddVariables(launch.rank(), environment);
  if (environment.contains("SLURM_JOB_ID")) {
    const Rights* rights = context_.job_user.rights();
    environment["SLURM_JOB_UID"] = std::to_string(rights != nullptr ? rights->uid : getuid());
    environment["SLURM_JOB_GID"] = std::to_string(rights != nullptr ? rights->gid : getgid());
  }
  if (!launch.metrics_file().empty()) {
    const std::string seen = SeenPath(context_.plan, Resolve(exec_env.work_dir(), launch.metrics_file()));
    environment["MUSTER_METRICS_FILE"] = seen;
    MUSTER_ASSIGN(MetricsFile file,
                  MetricsFile::Follow(context_.job_user, exec_env.container_pid(),
                                      exec_env.container_pid() != 0
                                          ? seen
                                          : context_.view.PathOnNode(context_.dir, context_.plan, seen)));
    output.Follow(std::move(file));
  }
  const bool relays = command.port() != 0 || command.has_remote();
  const std::vector<std::string> args =
      relays           ? RelayCommand(command)
      : command.sftp() ? SftpCommand(exec_env)
                       : CommandLine(context_.dir, context_.plan.prepare(), exec_env, start_);
  std::optional<Observer> observer;
  if (launch.is_observed() && !args.empty())
    observer.emplace(context_.job_user, SubjectOf(launch, exec_env, args[0], environment));
  // An image does not have this program, so the SFTP server enters the container only once it runs.
  const bool stays_outside = relays || (command.sftp() && exec_env.container_pid() != 0);
  const bool may_be_warm =
      start_.step() == 0 && context_.plan.prepare().warm() && start_.pid_variable().empty();
  const std::optional<pid_t> waiter = may_be_warm ? StartWarm(args, environment) : std::nullopt;
  auto pid =
      waiter
          ? Result<pid_t>(*waiter)
          : Fork({&context_.cgroups.job, context_.job_user.rights(), stays_outside ? nullptr : &exec_env,
                  stays_outside ? nullptr : context_.view.namespaces(), streams->output.get(),
                  OomScore(context_.plan.prepare())},
                 [&]() -> Status {
                   umask(Umask());
                   const int out = streams->output.get();
                   if (has_pty && ioctl(out, TIOCSCTTY, 0) != 0)
                     return SystemError("cannot take its terminal");
                   MUSTER_TRY(TakeInput(has_pty ? streams->output : streams->input, launch.input()));
                   if (start_.login_env() && exec_env.container_pid() == 0)
                     MUSTER_TRY(AddLoginEnvironment(context_.plan, out, environment));
                   if (!start_.pid_variable().empty())
                     environment[start_.pid_variable()] = std::to_string(getpid());
                   return Exec(args, environment, out, streams->error.valid() ? streams->error.get() : out);
                 });
  if (observer && pid.ok()) {
    observer->AddProcess(*pid);
    output.Follow(std::move(*observer));
  }
  return pid;
}

std::optional<pid_t> Step::StartWarm(const std::vector<std::string>& args, Environment& environment) {
  const auto index = static_cast<uint32_t>(outputs_.size() - 1);
  auto released = context_.waiters.Release(context_, index, {args, environment});
  if (released.ok()) {
    outputs_.back().ReadFrom(std::move(released->output));
    return released->pid;
  }
  if (context_.plan.prepare().id().attempt() > 0)
    outputs_.back().Note(Brief("cold start, as " + released.error().message));
  Waiters::AddHook(context_.dir, index, environment);
  return std::nullopt;
}

void Step::Watch(std::vector<pollfd>& watched, Clock::time_point& deadline) {
  for (Output& output : outputs_) output.Watch(watched, deadline);
  step_io_.Watch(watched);
  pmi_.Watch(watched);
  if (awaits_copies_) deadline = std::min(deadline, Clock::now() + Millis(100));
  if (!status_.ended()) deadline = std::min({deadline, stop_time_, time_limit_, kill_time_});
}

bool Step::OnPoll(std::span<const pollfd> watched) {
  bool grew = false;
  for (Output& output : outputs_) grew |= output.OnPoll(watched);
  step_io_.Pump();
  StopEverywhereUnless(pmi_.OnPoll(watched));
  return grew;
}

// The scheduler stops a step that has an error, on all of its replicas.
void Step::StopEverywhereUnless(const Status& status) {
  if (status.ok() || stopping_ || !status_.error().empty()) return;
  status_.set_error(Brief(status.error()));
  has_new_error_ = true;
}

const pb::Process* Step::OnExit(pid_t pid, int wait_status) {
  for (pb::Process& process : *status_.mutable_processes()) {
    if (process.has_exit_code() || std::cmp_not_equal(process.pid(), pid)) continue;
    process.set_signal(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
    SetEnded(process, WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status));
    // At once, while its session id cannot have been reused by an unrelated process.
    if (start_.kind() == pb::Step::SRUN && !AnyRunning()) {
      StopEverywhereUnless(pmi_.OnLastExit());
      pmi_ = {};
      KillMarked(Format("{}={}", kMarkVariable, Mark()), {pid});
    }
    return &process;
  }
  return nullptr;
}

bool Step::Advance() {
  if (start_.step() == 0 || status_.ended()) return false;
  const Clock::time_point now = Clock::now();
  const bool timed_out = now >= time_limit_;
  const bool has_news = std::exchange(has_new_error_, false) || timed_out;
  if (timed_out) status_.set_error("it reached its time limit");
  if (timed_out || now >= stop_time_) Stop();
  if (now >= kill_time_) KillAll();
  if (now >= kill_time_) kill_time_ = kNever;
  if (awaits_launch() || AnyRunning() || (!step_io_.is_drained() && !stopping_))
    return has_news || status_.ended();
  Drain();
  const bool are_copies_closed = CloseCopies(Millis(10));
  if (!are_copies_closed && stopping_ && kill_time_ == kNever) AbandonCopies();
  awaits_copies_ = !are_copies_closed;
  Drain();
  if (!stalled() && are_copies_closed) Close();
  return has_news || status_.ended();
}

void Step::Obey(const pb::Steps::Wanted& wanted) {
  for (; signals_sent_ < wanted.signals_size(); ++signals_sent_)
    Signal(static_cast<int>(wanted.signals(signals_sent_)));
  if (wanted.has_stop_after_s() && !stopping_)
    stop_time_ = std::min(stop_time_, Clock::now() + std::chrono::seconds(wanted.stop_after_s()));
}

// A child that has not been reaped keeps its pid, so no unrelated process can have that group id.
void Step::Signal(int number, bool whole_groups) const {
  for (const pb::Process& process : status_.processes()) {
    const auto pid = static_cast<pid_t>(process.pid());
    if (!process.has_exit_code() && pid != 0) kill(whole_groups ? -pid : pid, number);
  }
}

void Step::Stop(bool with_term) {
  if (std::exchange(stopping_, true)) return;
  stop_time_ = time_limit_ = kNever;
  // Its client may have gone.
  for (Output& output : outputs_) output.SetReadOffset(std::nullopt);
  if (awaits_launch()) return Fail({ErrorCode::kFailed, "it was stopped before it started"});
  if (start_.step() != 0) kill_time_ = Clock::now() + std::chrono::seconds(context_.plan.prepare().grace_s());
  for (pb::Process& process : *status_.mutable_processes()) {
    if (process.has_exit_code()) continue;
    process.set_prompted(true);
    if (start_.idle()) SetEnded(process, 0);
  }
  if (with_term) Signal(SIGTERM);
  // An interactive shell ignores TERM.
  if (step_io_.is_terminal()) Signal(SIGHUP);
  Signal(SIGCONT);
}

void Step::KillAll() const {
  std::set<pid_t> sessions;
  for (const pb::Process& process : status_.processes()) {
    if (!process.has_exit_code()) sessions.insert(static_cast<pid_t>(process.pid()));
  }
  KillMarked(Format("{}={}", kMarkVariable, Mark()), sessions);
}

mode_t Step::Umask() const {
  if (start_.command().has_umask()) return start_.command().umask();
  const pb::Payload& payload = context_.plan.prepare().payload();
  return payload.has_umask() ? payload.umask() : CurrentUmask();
}

std::string Step::Mark() const { return Format("{}.{}", BaseName(context_.dir.path()), start_.step()); }

void Step::Note(std::string_view text) {
  if (!outputs_.empty() && outputs_[0].size() < 2 * context_.plan.prepare().log_quota_bytes())
    outputs_[0].Note(Brief(text));
}

void Step::OnJobTimeLimit() {
  if (outputs_.empty() || start_.time_limit_notice().empty()) return;
  outputs_[0].Drain();
  outputs_[0].AddToCopy(start_.time_limit_notice());
}

void Step::EndObserving() {
  for (Output& output : outputs_) output.EndObserving();
}

void Step::Drain() {
  for (Output& output : outputs_) output.Drain();
}

bool Step::CloseCopies(Millis patience) {
  return std::ranges::all_of(outputs_, [&](Output& output) { return output.CloseCopies(patience); });
}

void Step::AbandonCopies() {
  for (Output& output : outputs_) {
    if (!output.CloseCopies(Millis(0))) output.AbandonCopies();
  }
}

void Step::DropCopies() {
  for (Output& output : outputs_) output.DropCopies();
}

std::optional<pb::ExchangeResult> Step::Answer(const pb::Exchange& exchange) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto offset = exchange.log_offsets().find(status_.processes(static_cast<int>(i)).rank());
    const std::optional<uint64_t> before = outputs_[i].read_offset();
    if (before && offset != exchange.log_offsets().end())
      outputs_[i].SetReadOffset(std::max(*before, offset->second));
  }
  return step_io_.Answer(exchange);
}

void Step::Close() {
  for (size_t i = 0; i < outputs_.size(); ++i)
    status_.mutable_processes(static_cast<int>(i))->set_log_bytes(outputs_[i].size());
  outputs_.clear();
  step_io_ = {};
  pmi_ = {};
  status_.set_ended(true);
}

}  // namespace muster::supervisor
