// The supervisor's work after its replica's processes have ended.
#include <algorithm>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/site_scripts.h"
#include "nodeagent/supervisor/last_change.h"
#include "nodeagent/supervisor/script_dir.h"
#include "nodeagent/supervisor/supervisor.h"

namespace muster::supervisor {
namespace {

using namespace std::chrono_literals;

// How long the last output may wait for a full or hung disk: of a replica that is being stopped, and of one
// that has ended by itself.
constexpr Millis kDiskPatienceAtStop = 2s;
constexpr Millis kDiskPatience = 45s;

}  // namespace

void Supervisor::Finish() {
  if (status_.phase() != pb::ReplicaStatus::RUNNING) dir_.DropCredentials();
  steps_.ForEach(&Step::Drain);
  steps_.ForEach(&Step::EndObserving);
  steps_.ForEach(&Step::Drain);
  CloseCopies();
  // What is left of the other steps must not hold up the end.
  changed_ |= steps_.Advance();
  steps_.Describe(status_);
  if (!status_.processes().empty()) NoteUsage();
  fence_.Resign();
  if (!status_.processes().empty() && (!has_yielded_ || plan_.prepare().files().dir().empty()) &&
      HasFilesBesideScript(dir_, plan_.prepare(), job_user_)) {
    ShowActivity("saving the outputs");
    Note(KeepFilesBesideScript(dir_, plan_.prepare(), job_user_));
  }
  if (!status_.processes().empty() && status_.saves()) SaveFiles();
  const bool parks = MayPark();
  if (const std::string note = view_.KeepOwnTmp(dir_, job_user_, plan_, !parks); !note.empty()) Note(note);
  if (!parks) EndStager();
  if (const std::string note = kept_.container_layer ? kept_.container_layer->Keep(job_user_, !parks) : "";
      !note.empty())
    Note(note);
  for (const std::string& note : steps_.containers().KeepStrayFiles()) Note(note);
  status_.clear_progress();
  if (const std::vector<std::string> outside = view_.WrittenOutside(job_user_); !outside.empty()) {
    Note(Format(
        "{} is outside the workspace, so it stays on {} and `muster pull` does not bring it{}; to keep "
        "such files, write them below the submit directory, or submit from a directory above",
        Quoted(outside.front()), plan_.prepare().placement().node(),
        outside.size() > 1 ? Format(", nor what is in {}", Count(outside.size() - 1, "other place")) : ""));
  }
  if (!parks) view_.Dismantle(dir_, job_user_);
  RunEpilog();
  status_.set_parked(parks);
  Conclude();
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
        if (order.has_stop()) may_restart_ = order.stop().may_restart();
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
    SignalDescendants(SIGKILL, {}, {});
    (void)AwaitReadable(signals_.get(), kKillAgain);
    TakeSignals();
  }
  stager_ = {};
  status_.clear_progress();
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
      if (order.has_stop()) may_restart_ = order.stop().may_restart();
      without_saving_ |= order.stop().without_saving();
    }
  }
}

void Supervisor::CloseCopies() {
  AwaitDisk(kDiskPatience, [this] { return steps_.CloseCopies(100ms); });
  steps_.ForEach(&Step::AbandonCopies);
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
  // The next attempt's usage counts from nothing.
  if (status_.parked()) return cgroups_.job.Remove();
  cgroups_.Remove();
  signals_.Close();
  const Clock::time_point deadline = Clock::now() + kSyncDelay;
  for (control_.TakeOrders(); control_.has_agent() && Clock::now() < deadline; control_.TakeOrders()) {
    Await(deadline);
    steps_.Advance();
  }
  if (!dir_.IsDisowned()) (void)dir_.Sync();
}

}  // namespace muster::supervisor
