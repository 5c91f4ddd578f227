// The supervisor's work before its replica is ready to start, and its dealings with the stager.
#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "joblog/log_frames.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/jobs_unit.h"
#include "nodeagent/contract/site_scripts.h"
#include "nodeagent/supervisor/supervisor.h"

namespace muster::supervisor {
namespace {

// Whether the stager runs a command of the user's, or fills a checkpoint directory on a shared path.
bool MayWriteToSharedPaths(const pb::Prepare& prepare) {
  const pb::JobFiles& files = prepare.files();
  return !prepare.setup().empty() ||
         (!files.dir().empty() &&
          (files.inherits() || !files.checkpoint().empty() || !files.resume_dir().empty()));
}

}  // namespace

Status Supervisor::Prepare() {
  MUSTER_TRY(AdmitUser());
  Clock::time_point alone_from;
  if (!is_spare()) {
    MUSTER_TRY(CheckSite());
    fence_ = Fence(plan_, job_user_);
    MUSTER_ASSIGN(alone_from, RaiseFences());
    if (MayWriteToSharedPaths(plan_.prepare())) AwaitEarlierAttempts(alone_from);
  }
  if (kept_.plan && !over_) {
    const Status taken = TakeOverSurroundings();
    status_.set_in_place(taken.ok());
    if (!taken.ok())
      Note("its container, environment and workspace are made anew, as " + taken.error().message);
    if (!taken.ok()) MUSTER_TRY(StartAfresh());
  }
  if (!kept_.plan && !over_) MUSTER_TRY(MakeSurroundings());
  if (over_) return {};
  if (MayBeParked(plan_.prepare()) || status_.in_place()) kept_.plan = plan_;
  if (is_spare()) return {};
  const Status confined = cgroups_.job.Create(MemoryLimitMib(plan_.prepare()));
  status_.set_node_at_fault(!confined.ok());
  MUSTER_TRY(confined);
  AwaitEarlierAttempts(alone_from);
  return over_ ? Status() : CheckReady();
}

Status Supervisor::AdmitUser() {
  if (!kept_.has_user) {
    const Status moved = EnterJobsUnit(plan_.confinement().root());
    status_.set_node_at_fault(!moved.ok());
    MUSTER_TRY(moved);
    auto user = JobUser::Create(dir_, plan_);
    status_.set_node_at_fault(!user.ok() && user.error().code == ErrorCode::kUnavailable);
    MUSTER_ASSIGN(job_user_, std::move(user));
    if (plan_.prepare().warm()) MUSTER_TRY(Waiters::Install(dir_));
    kept_.has_user = true;
  }
  return job_user_.Admit(plan_);
}

Status Supervisor::CheckSite() {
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
  return trouble.empty() ? Status() : Error{ErrorCode::kFailed, trouble};
}

Status Supervisor::MakeSurroundings() {
  MUSTER_ASSIGN(view_, JobView::Make(dir_, job_user_, plan_));
  NoteDirs();
  exec_env_ = PlainExecEnvironment(plan_);
  if (!NeedsStager(plan_.prepare())) return {};
  const Status confined = cgroups_.stage.Create(StagerMemoryMib(plan_.prepare()));
  status_.set_node_at_fault(!confined.ok());
  MUSTER_TRY(confined);
  MUSTER_TRY(StartStager(false));
  Status staged = AwaitStager();
  if (staged.ok() || !stage_failure_) return staged;
  Fail(staged.error());
  status_.set_error_exit_code(std::clamp(stage_failure_->exit_code(), 1, 255));
  status_.set_error_output(std::string(
      WholeCharacters(std::string_view(stage_failure_->output()).substr(0, kMaxErrorOutputBytes))));
  return {};
}

void Supervisor::NoteDirs() {
  if (!view_.notice().empty()) Note(view_.notice());
  (*plan_.mutable_node_env())["MUSTER_CHECKPOINT_DIR"] = CheckpointDir(SeenFilesDir(plan_));
  (*plan_.mutable_node_env())["MUSTER_OUTPUT_DIR"] = OutputDir(SeenFilesDir(plan_));
  status_.set_saves(SavesFiles(plan_.prepare()));
  if (SavesThroughScheduler(plan_.prepare())) status_.set_files_dir(plan_.seen_user_dir());
}

Status Supervisor::AwaitStager() {
  // From here on the agent orders a stop, instead of killing the supervisor.
  Publish();
  staged_ = false;
  stage_failure_.reset();
  while (!staged_ && !over_) {
    if (stager_.fd() < 0) {
      return Error{ErrorCode::kFailed, "the process that prepared it was killed",
                   "it may have run out of memory"};
    }
    Await(fence_.next_check());
    Turn();
  }
  return stage_failure_ ? Error{ErrorCode::kFailed, stage_failure_->message()} : Status();
}

Status Supervisor::StartStager(bool takes_over) {
  pb::StagePlan plan;
  *plan.mutable_plan() = plan_;
  plan.set_replica_dir(dir_.path());
  plan.set_has_own_shm(view_.has_own_shm());
  has_lost_stager_ |= takes_over;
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

void Supervisor::OnStageReport(const pb::StageReport& report) {
  const bool preparing = status_.phase() == pb::ReplicaStatus::PREPARING;
  if (report.has_note()) return Note(report.note());
  if (report.has_save_ms()) {
    changed_ = true;
    return status_.set_save_ms(report.save_ms());
  }
  if ((report.has_attach() || report.has_show_data()) && preparing) {
    pb::StageOrder answer;
    *answer.mutable_attached() = report.has_attach() ? view_.Attach(dir_, job_user_, report.attach())
                                                     : view_.ShowData(job_user_, plan_, report.show_data());
    return stager_.Order(answer);
  }
  // A spare's stager may still answer an order to follow.
  if (staged_ || (preparing && report.has_finished())) return;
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
  status_.set_load_ms(report.ready().load_ms());
  if (report.has_ready()) return exec_env_.CopyFrom(report.ready());
  stage_failure_ = report.failure();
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

}  // namespace muster::supervisor
