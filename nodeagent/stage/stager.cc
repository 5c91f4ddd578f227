#include "nodeagent/stage/stager.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/text.h"
#include "common/os/unix_socket.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/stager_fds.h"
#include "nodeagent/saving/saver.h"
#include "nodeagent/stage/container.h"
#include "nodeagent/stage/data_sets.h"
#include "nodeagent/stage/env_seal.h"
#include "nodeagent/stage/python_env.h"
#include "nodeagent/stage/replica_files.h"

namespace muster::stage {
namespace {

using supervisor::kStageSocketFd;

class Stager {
 public:
  explicit Stager(StageContext& context) : context_(context), prepare_(context.prepare()), files_(context) {}

  Result<pb::ExecEnvironment> Prepare() {
    pb::ExecEnvironment exec_env = supervisor::PlainExecEnvironment(context_.plan());
    MUSTER_TRY(StageData(context_, exec_env));
    MUSTER_TRY(files_.Fetch(exec_env));
    if (!prepare_.modules().empty()) {
      MUSTER_ASSIGN(const std::string cache, context_.HoldCache("code"));
      MUSTER_TRY(context_.Fetch(context_.ReadTree(prepare_.modules(), cache),
                                supervisor::ModulesDir(context_.dir()), trees::Purpose::kWorkingCopy,
                                "fetching the function", cache));
    }
    std::string image_id;
    if (prepare_.has_container()) {
      MUSTER_ASSIGN(image_id, MakeContainer(context_, exec_env));
    }
    if (!prepare_.requirements().empty() || !prepare_.packages().empty())
      MUSTER_TRY(MakePythonEnv(context_, image_id, exec_env));
    if (prepare_.is_prefetch()) return exec_env;
    if (!prepare_.setup().empty()) MUSTER_TRY(RunSetup(exec_env));
    MUSTER_TRY(files_.Complete(exec_env));
    exec_env.set_load_ms(static_cast<uint32_t>(files_.restore_time().count()));
    if (!supervisor::SavesFiles(prepare_)) return exec_env;
    MUSTER_TRY(StartSaving());
    saver_->RecordBaseline();
    // The next attempt is to have all of it, beside what this one adds.
    if (const Status saved = files_.has_copied_checkpoint() ? saver_->SaveNow() : Status();
        !saved.ok() && saved.error().code != ErrorCode::kTooLarge) {
      return saved.error();
    }
    return exec_env;
  }

  Status TakeOver(const pb::ExecEnvironment& exec_env) {
    files_.Reopen(exec_env);
    MUSTER_TRY(StartSaving());
    saver_->TakeOver();
    return {};
  }

  // Until the replica has ended and its files are saved, or the supervisor goes.
  void Serve() {
    while (true) {
      std::array<pollfd, 2> watched = {{{kStageSocketFd, POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
      saver_ ? saver_->Serve(watched) : (void)poll(watched.data(), 1, -1);
      if (watched[1].revents != 0) AnswerRequest();
      if (watched[0].revents == 0) continue;
      const pb::StageOrder order = StageContext::AwaitOrder();
      for (const std::string& path : order.logs().paths()) MarkAsLog(path);
      if (!order.has_finish() || !saver_) continue;
      pb::StageReport report;
      *report.mutable_finished() = saver_->Finish(order.finish());
      return context_.Report(report);
    }
  }

 private:
  // What it installs into a cached environment stays, as only jobs with the same setup get that one.
  Status RunSetup(const pb::ExecEnvironment& exec_env) {
    const bool is_cached = IsWithin(exec_env.virtual_env(), context_.CacheDir());
    if (is_cached) RemoveSeal(exec_env.virtual_env());
    const Environment environment = supervisor::SetupEnvironment(context_.dir(), context_.plan(), exec_env);
    MUSTER_TRY(context_.RunToSuccess(
        {{"/bin/sh", "-c", prepare_.setup()}, environment, &exec_env, "running the setup"}, "its setup"));
    // Without a seal it is only built again.
    if (is_cached) (void)WriteSeal(exec_env.virtual_env());
    return {};
  }

  Status StartSaving() {
    saver_.emplace(
        context_.client(), context_.agent(), *files_.watcher(), files_.trackers(),
        saving::Saver::Settings{
            .origin = {prepare_.placement().node(), BaseName(context_.dir().path()),
                       context_.dir().UserDir()},
            .job = prepare_.id().job(),
            .epoch = prepare_.epoch(),
            .position = prepare_.id().position(),
            .in_gang = prepare_.files().in_gang(),
            .interval = std::max(Millis(prepare_.files().save_interval_ms()), Millis(1000)),
            .note = [this](const std::string& text) { context_.Note(text); },
            .meter_for = [this](const std::string& activity) { return context_.MeterFor(activity); },
            .on_restore = [this] { SendCodeAgain(); },
            .on_checkpoint_time =
                [this](Millis took) {
                  pb::StageReport report;
                  report.set_save_ms(static_cast<uint32_t>(took.count()));
                  context_.Report(report);
                }});
    MUSTER_ASSIGN(listener_, ListenUnix(CheckpointSocket(context_.dir().path()), SOCK_STREAM));
    return {};
  }

  // A restore may have lost it, and the next attempt needs it.
  void SendCodeAgain() {
    for (const std::string& tree : {prepare_.snapshot(), prepare_.modules()}) {
      const Status sent =
          tree.empty() ? Status()
                       : client::UploadFromCache(context_.client(), tree, context_.CacheDir() + "/code");
      if (!sent.ok())
        context_.Note("the scheduler may have lost this job's code, so that it cannot restart: " +
                      sent.error().message);
    }
  }

  void MarkAsLog(const std::string& path) {
    for (saving::Tracker& tracker : files_.trackers()) {
      if (IsWithin(path, tracker.root()) && path != tracker.root())
        tracker.MarkAsLog(path.substr(tracker.root().size() + 1));
    }
  }

  void AnswerRequest() {
    const Fd asker(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const Status saved = saver_->SaveNow();
    (void)WriteAll(asker.get(), saved.ok() ? "\n" : saved.error().message + "\n" + saved.error().hint);
  }

  StageContext& context_;
  const pb::Prepare& prepare_;
  ReplicaFiles files_;
  std::optional<saving::Saver> saver_;
  Fd listener_;
};

// It keeps the container, and its image in the cache, until the supervisor lets go.
[[noreturn]] void ServeStepContainer(StageContext& context) {
  pb::StageReport report;
  *report.mutable_ready() = supervisor::PlainExecEnvironment(context.plan());
  const auto made = MakeContainer(context, *report.mutable_ready());
  made.ok() ? context.Report(report) : context.ReportFailure(made.error());
  pollfd link{kStageSocketFd, POLLIN, 0};
  while (poll(&link, 1, -1) < 0) {
  }
  ExitWithDescendants();
}

}  // namespace

int StagerMain() {
  // What Podman and a setup leave running must not look like the job's.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, 0);
  std::signal(SIGPIPE, SIG_IGN);
  // It comes if the job opens a file in the instant in which the stager tests whether it is open.
  std::signal(SIGIO, [](int) {});
  for (const int fd : {kStageSocketFd, supervisor::kStageOriginalFd}) fcntl(fd, F_SETFD, FD_CLOEXEC);
  pb::StagePlan plan;
  if (!plan.ParseFromFileDescriptor(Fd(supervisor::kStagePlanFd).get())) return 2;
  auto endpoint = client::RemoteEndpoint(plan.plan().scheduler(), plan.plan().prepare().token());
  // A supervisor of 0.1.0, which has outlived an upgrade, sets no paths. Its files then stay on the node.
  if (!endpoint.ok() || (plan.plan().seen_user_dir().empty() && plan.step_container() == 0)) return 2;
  if (plan.plan().seen_user_dir().empty()) {
    plan.mutable_plan()->set_seen_user_dir(UserDirOf(plan.replica_dir()));
    plan.mutable_plan()->set_seen_workspace(WorkspaceDir(plan.plan().seen_user_dir()));
  }
  endpoint->address_file = SchedulerFile(plan.replica_dir());
  StageContext context(plan, client::Client(*endpoint));
  context.client().ExpectScheduler();
  context.client().WaitOutAnyOutage();
  if (plan.step_container() != 0) ServeStepContainer(context);
  // Other jobs are running here. The kernel derives the priority for the disk from this too.
  if (context.prepare().is_prefetch()) setpriority(PRIO_PROCESS, 0, PRIO_MAX - 1);
  Stager stager(context);
  if (plan.has_prepared()) {
    if (!stager.TakeOver(plan.prepared()).ok()) return 1;
  } else {
    const auto exec_env = stager.Prepare();
    pb::StageReport report;
    if (exec_env.ok()) *report.mutable_ready() = *exec_env;
    exec_env.ok() ? context.Report(report) : context.ReportFailure(exec_env.error());
  }
  std::signal(SIGCHLD, SIG_IGN);
  stager.Serve();
  // A thread may still be listening.
  _exit(0);
}

}  // namespace muster::stage
