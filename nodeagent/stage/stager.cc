#include "nodeagent/stage/stager.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/format.h"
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
#include "nodeagent/stage/temporary_dirs.h"

namespace muster::stage {
namespace {

using supervisor::kStageSocketFd;

class Stager {
 public:
  explicit Stager(StageContext& context) : context_(context), prepare_(context.prepare()), files_(context) {}

  Status Prepare() {
    exec_env_ = supervisor::PlainExecEnvironment(context_.plan());
    MUSTER_TRY(StageData(context_, exec_env_));
    MUSTER_TRY(files_.FetchBase(exec_env_));
    if (!prepare_.has_spare()) MUSTER_TRY(files_.FetchSaves());
    if (!prepare_.modules().empty()) {
      MUSTER_ASSIGN(const std::string cache, context_.HoldCache("code"));
      MUSTER_TRY(context_.Fetch(context_.ReadTree(prepare_.modules(), cache),
                                supervisor::ModulesDir(context_.dir()), trees::Purpose::kWorkingCopy,
                                "fetching the function", cache));
    }
    std::string image_id;
    if (prepare_.has_container()) {
      MUSTER_ASSIGN(image_id, MakeContainer(context_, exec_env_));
    }
    if (!prepare_.requirements().empty() || !prepare_.packages().empty())
      MUSTER_TRY(MakePythonEnv(context_, image_id, exec_env_));
    // A setup may depend on the replica's rank, and may disturb the running attempt.
    if (prepare_.has_spare()) files_.Follow(prepare_.files());
    return prepare_.is_prefetch() || prepare_.has_spare() ? Status() : Complete();
  }

  // Tells the supervisor how the preparing has ended.
  void Report(const Status& prepared) {
    pb::StageReport report;
    *report.mutable_ready() = exec_env_;
    prepared.ok() ? context_.Report(report) : context_.ReportFailure(prepared.error());
  }

  Status TakeOver(const pb::ExecEnvironment& exec_env) {
    files_.Reopen(exec_env);
    MUSTER_TRY(StartSaving());
    saver_->TakeOver();
    return {};
  }

  // Until the supervisor goes.
  [[noreturn]] void Serve() {
    while (true) {
      std::signal(SIGCHLD, SIG_IGN);
      const pb::StageOrder order = AwaitOrder();
      for (const std::string& path : order.logs().paths()) MarkAsLog(path);
      if (order.has_resume()) Report(Resume(order.resume()));
      if (order.has_follow()) files_.Follow(order.follow());
      if (!order.has_follow() && (!order.has_finish() || !saver_)) continue;
      pb::StageReport report;
      *report.mutable_finished() = saver_ ? saver_->Finish(order.finish()) : pb::StageReport::Finished();
      StopSaving();
      context_.Report(report);
    }
  }

 private:
  // It saves meanwhile.
  pb::StageOrder AwaitOrder() {
    for (std::array<pollfd, 2> watched{}; saver_ && watched[0].revents == 0;) {
      watched = {{{kStageSocketFd, POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
      saver_->Serve(watched);
      if (watched[1].revents != 0) AnswerRequest();
    }
    return StageContext::AwaitOrder();
  }

  Status Resume(const pb::Prepare& news) {
    // Commands are waited for again.
    std::signal(SIGCHLD, SIG_DFL);
    StopSaving();
    if (exec_env_.container_pid() != 0 && !Exists(Format("/proc/{}/ns/mnt", exec_env_.container_pid())))
      return Error{ErrorCode::kFailed, "its container has gone"};
    context_.Resume(news);
    MUSTER_TRY(context_.CheckAgain());
    MUSTER_TRY(files_.Revert());
    if (temporary_dirs_) MUSTER_TRY(temporary_dirs_->Revert());
    MUSTER_TRY(files_.FetchSaves());
    return Complete();
  }

  // The part of the preparing that every attempt needs, and the setup for the first.
  Status Complete() {
    if (!std::exchange(has_run_setup_, true)) {
      if (!prepare_.setup().empty()) MUSTER_TRY(files_.WatchSetup([&] { return RunSetup(exec_env_); }));
      if (supervisor::MayBeParked(prepare_)) temporary_dirs_.emplace(context_, exec_env_);
    }
    MUSTER_TRY(files_.Complete(exec_env_));
    exec_env_.set_load_ms(static_cast<uint32_t>(files_.restore_time().count()));
    if (!supervisor::SavesFiles(prepare_)) return {};
    MUSTER_TRY(StartSaving());
    saver_->RecordBaseline();
    // The next attempt is to have all of it, beside what this one adds.
    const Status saved = files_.has_copied_checkpoint() ? saver_->SaveNow() : Status();
    return saved.ok() || saved.error().code == ErrorCode::kTooLarge ? Status() : saved;
  }

  void StopSaving() {
    saver_.reset();
    listener_.Close();
  }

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
            .origin = {prepare_.placement().node(), supervisor::KeyOf(prepare_.id()),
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
  pb::ExecEnvironment exec_env_;
  bool has_run_setup_ = false;
  std::optional<TemporaryDirs> temporary_dirs_;
  std::optional<saving::Saver> saver_;
  Fd listener_;
};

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
  if (!plan.has_prepared()) stager.Report(stager.Prepare());
  if (plan.has_prepared() && !stager.TakeOver(plan.prepared()).ok()) return 1;
  stager.Serve();
}

}  // namespace muster::stage
