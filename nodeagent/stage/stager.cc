#include "nodeagent/stage/stager.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/job_dirs.h"
#include "common/text.h"
#include "common/trees/destination.h"
#include "common/unix_socket.h"
#include "nodeagent/stage/container.h"
#include "nodeagent/stage/python_env.h"
#include "nodeagent/stage/renames.h"
#include "nodeagent/stage/results.h"
#include "nodeagent/supervisor/stage_link.h"

namespace muster::stage {
namespace {

using supervisor::FilesTravel;
using supervisor::kStageSocketFd;

class Stager {
 public:
  explicit Stager(Workshop& shop)
      : shop_(shop), prepare_(shop.prepare()), checkpoint_(shop, true), outputs_(shop, false) {}

  Result<pb::Habitat> Prepare() {
    pb::Habitat habitat = supervisor::PlainHabitat(shop_.dir(), shop_.plan());
    if (prepare_.chdir().empty() && !prepare_.has_container() &&
        access(habitat.work_dir().c_str(), X_OK) != 0) {
      habitat.set_work_dir(shop_.dir().UserDir());
    }
    if (!prepare_.snapshot().empty()) MUSTER_TRY(FetchSnapshot(habitat));
    if (!prepare_.modules().empty()) {
      MUSTER_ASSIGN(const std::string cache, shop_.HoldCache("code"));
      MUSTER_TRY(shop_.Fetch(shop_.ReadTree(prepare_.modules()), supervisor::ModulesDir(shop_.dir()),
                             "fetching the function", cache));
    }
    MUSTER_TRY(supervisor::MakeFileDirs(shop_.dir(), prepare_));
    MUSTER_TRY(FilesTravel(prepare_) ? RestoreOwnFiles() : SeedSharedFiles());
    std::string image_id;
    if (prepare_.has_container()) {
      MUSTER_ASSIGN(image_id, MakeContainer(shop_, habitat));
    }
    if (!prepare_.requirements().empty() || !prepare_.packages().empty())
      MUSTER_TRY(MakePythonEnv(shop_, image_id, habitat));
    if (!prepare_.setup().empty()) {
      const Environment environment = supervisor::SetupEnvironment(shop_.dir(), shop_.plan(), habitat);
      MUSTER_TRY(shop_.RunToSuccess(
          {{"/bin/sh", "-c", prepare_.setup()}, environment, &habitat, "running the setup"}, "its setup"));
    }
    if (!FilesTravel(prepare_)) return habitat;
    MUSTER_TRY(renames_.Watch(checkpoint_.dir()));
    MUSTER_ASSIGN(listener_, ListenUnix(CheckpointSocket(shop_.dir().path()), SOCK_STREAM));
    return habitat;
  }

  // Until the supervisor orders the files saved, or goes.
  void Serve(bool takes_over) {
    std::array<pollfd, 3> watched = {
        {{kStageSocketFd, POLLIN, 0}, {renames_.fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
    while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
      if (watched[1].revents != 0) PublishRenamed();
      if (watched[2].revents != 0) AnswerRequest();
    }
    char order = 0;
    if (read(kStageSocketFd, &order, 1) != 1) ExitWithDescendants();
    pb::StageReport report;
    report.set_saved(Save(order == supervisor::kSaveAfterSuccess, takes_over));
    shop_.Report(report);
  }

 private:
  Status FetchSnapshot(const pb::Habitat& habitat) {
    MUSTER_ASSIGN(const std::string cache, shop_.HoldCache("code"));
    const std::string copy = supervisor::OnNode(shop_.dir(), prepare_, prepare_.dir());
    MUSTER_TRY(shop_.Fetch(shop_.ReadTree(prepare_.snapshot()), copy, "fetching the snapshot", cache));
    if (!IsWithin(habitat.work_dir(), copy) || IsDirectory(habitat.work_dir())) return {};
    return Error{ErrorCode::kFailed, "the snapshot has no directory " + Quoted(prepare_.chdir()),
                 "check --chdir, and the ignore files"};
  }

  Status CopyResumed() {
    const std::string& from = prepare_.files().resume_dir();
    const auto copied = trees::Copy(from, checkpoint_.dir(), shop_.MeterFor("copying the checkpoint"));
    if (copied.ok() && !copied->empty()) return {};
    const bool is_absent = copied.ok() || IsMissing(copied);
    return Error{ErrorCode::kFailed,
                 is_absent ? "there is no checkpoint in " + Quoted(from) : copied.error().message,
                 "check --resume-from"};
  }

  Status RestoreOwnFiles() {
    MUSTER_TRY(outputs_.Restore());
    if (prepare_.files().resume_dir().empty() || !prepare_.files().checkpoint().empty()) {
      return checkpoint_.Restore();
    }
    // The next attempt is to have all of it, beside what this one adds.
    MUSTER_TRY(CopyResumed());
    MUSTER_TRY(checkpoint_.Publish({}));
    return {};
  }

  // Once, or a restart would go back to it.
  Status SeedSharedFiles() {
    const pb::JobFiles& files = prepare_.files();
    const std::string mark = files.dir() + "/resumed";
    if ((files.checkpoint().empty() && files.resume_dir().empty()) || Exists(mark)) return {};
    MUSTER_TRY(files.checkpoint().empty() ? CopyResumed() : checkpoint_.Restore());
    return ReplaceFile(mark, "");
  }

  // False if there are no new ones.
  bool TakeRenames() {
    const Renames::News news = renames_.Take();
    renamed_.insert(news.paths.begin(), news.paths.end());
    if (!news.trouble.empty()) Complain("renamed checkpoints may be missed: " + news.trouble);
    return !news.paths.empty();
  }

  Results::Scope Renamed() {
    return {renamed_, [this] { return renames_.Written(); }};
  }

  // What fails is tried again with the next.
  void PublishRenamed() {
    if (!TakeRenames()) return;
    const auto published = checkpoint_.Publish(Renamed());
    if (!published.ok()) {
      return Complain("the checkpoint is not published, and the previous one is kept: " +
                      published.error().Line());
    }
    renamed_.clear();
  }

  void AnswerRequest() {
    const Fd asker(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const auto published = checkpoint_.Publish({});
    (void)WriteAll(asker.get(),
                   published.ok() ? "\n" : published.error().message + "\n" + published.error().hint);
  }

  // After a failure, a checkpoint's file that was not renamed into place may be half written.
  bool Save(bool succeeded, bool takes_over) {
    TakeRenames();
    bool saved = succeeded || !takes_over;
    for (Results* results : {&checkpoint_, &outputs_}) {
      Results::Scope scope = results == &outputs_ || succeeded ? Results::Scope() : Renamed();
      scope.is_final = true;
      const Status recalled = takes_over ? results->Recall() : Status();
      const auto published = recalled.ok() ? results->Publish(scope) : recalled.error();
      if (!published.ok()) {
        shop_.Note("files stay on this node, where `muster show` finds them: " + published.error().Line());
      }
      saved &= published.ok() && *published;
    }
    return saved;
  }

  void Complain(const std::string& text) {
    if (std::exchange(complained_, text) != text) shop_.Note(text);
  }

  Workshop& shop_;
  const pb::Prepare& prepare_;
  Results checkpoint_;
  Results outputs_;
  Renames renames_;
  std::set<std::string> renamed_;
  Fd listener_;
  std::string complained_;
};

// It keeps the container, and its image in the cache, until the supervisor lets go.
[[noreturn]] void ServeStepContainer(Workshop& shop) {
  pb::StageReport report;
  *report.mutable_ready() = supervisor::PlainHabitat(shop.dir(), shop.plan());
  const auto made = MakeContainer(shop, *report.mutable_ready());
  made.ok() ? shop.Report(report) : shop.ReportFailure(made.error());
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
  fcntl(kStageSocketFd, F_SETFD, FD_CLOEXEC);
  pb::StagePlan plan;
  if (!plan.ParseFromFileDescriptor(Fd(supervisor::kStagePlanFd).get())) return 2;
  const auto endpoint = client::RemoteEndpoint(plan.plan().scheduler(), plan.plan().prepare().token());
  if (!endpoint.ok()) return 2;
  Workshop shop(plan, client::Client(*endpoint));
  shop.client().ExpectScheduler();
  shop.client().WaitOutAnyOutage();
  if (plan.step_container() != 0) ServeStepContainer(shop);
  Stager stager(shop);
  if (!plan.only_save()) {
    const auto habitat = stager.Prepare();
    pb::StageReport report;
    if (habitat.ok()) *report.mutable_ready() = *habitat;
    habitat.ok() ? shop.Report(report) : shop.ReportFailure(habitat.error());
  }
  std::signal(SIGCHLD, SIG_IGN);
  stager.Serve(plan.only_save());
  // A thread may still be watching.
  _exit(0);
}

}  // namespace muster::stage
