#include "scheduler/core/saves.h"

#include <algorithm>
#include <csignal>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/spares.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

constexpr int kMaxNotedCopies = 100;
constexpr int kMaxTroubles = 10;

void SetAside(const pb::FileSet& files, const pb::JobRecord& job, pb::FileState& state) {
  *state.mutable_aside() = files;
  state.set_aside_attempt(job.attempt().number());
}

// Whether every replica's last changes are known, and none was cut short.
bool EndedWhole(const pb::Attempt& attempt) {
  bool any_died = false;
  bool any_busy = false;
  for (const pb::Replica& replica : attempt.replicas()) {
    if (!replica.saves() || (replica.processes().empty() && replica.state() != pb::Replica::LOST)) continue;
    if (!replica.files_ending().delivered() || replica.files_ending().torn()) return false;
    any_died |= replica.files_ending().died();
    any_busy |= replica.files_ending().busy_at_stop();
  }
  return !any_died || !any_busy || attempt.requeued_itself();
}

// A half-written file makes a program raise an error or crash. It does not get it killed.
bool MayComeOfBadFiles(const pb::Failure& failure) {
  constexpr int kSignalled = 128;
  return (failure.reason() == pb::Reason::EXIT_CODE || failure.reason() == pb::Reason::SIGNAL) &&
         failure.fault() <= pb::Fault::CODE && failure.exit_code() != kSignalled + SIGKILL &&
         failure.exit_code() != kSignalled + SIGTERM;
}

void SwapWithFallback(pb::FileState& files, pb::FileState::GoingBack step) {
  files.mutable_saved()->mutable_files()->Swap(files.mutable_saved()->mutable_fallback());
  files.set_going_back(step);
  files.clear_ending();
  files.clear_finals();
}

}  // namespace

Status Handle(State& state, FilesMerged input) {
  pb::JobRecord* job = FindUnfinished(state, input.job);
  if (job == nullptr || job->attempt().uid() != input.attempt_uid)
    return Error{ErrorCode::kDenied, Format("this is no longer the newest attempt of job {}", input.job)};
  if (job->files().version() != input.files.version())
    return Error{ErrorCode::kConflict, "its files have changed"};
  const Timestamp checkpointed_at = input.files.saved().checkpointed_at();
  if (ToMicros(checkpointed_at) > ToMicros(job->files().saved().checkpointed_at())) {
    *job->mutable_checkpointed_at() = checkpointed_at;
    *job->mutable_attempt()->mutable_checkpointed_at() = checkpointed_at;
    PlanMove(state, *job);
  }
  if (!input.resume_dir.empty()) job->set_resume_dir(input.resume_dir);
  // Nodes may have reported these meanwhile.
  *input.files.mutable_copies() = job->files().copies();
  *input.files.mutable_troubles() = job->files().troubles();
  saves::SetState(*job, std::move(input.files));
  if (!input.trouble.empty()) NoteTrouble(state, *job, input.trouble);
  if (job->attempt().phase() == pb::Attempt::ENDED) SettleFiles(state, *job);
  MarkChanged(state, *job);
  return {};
}

void NoteTrouble(State& state, pb::JobRecord& job, const std::string& trouble) {
  auto& troubles = *job.mutable_files()->mutable_troubles();
  if (std::ranges::count(troubles, trouble) != 0) return;
  if (troubles.size() == kMaxTroubles) troubles.DeleteSubrange(0, 1);
  *troubles.Add() = trouble;
  EmitEvent(state, job, pb::Event::NOTICE, trouble);
}

void NoteFiles(pb::JobRecord& job, pb::Replica& replica, const pb::ReplicaReport& report) {
  const pb::ReplicaStatus& status = report.status();
  if (status.saves()) replica.set_saves(true);
  if (status.saves()) replica.set_unsaved(true);
  if (status.has_files_ending()) *replica.mutable_files_ending() = status.files_ending();
  if (!status.files_dir().empty()) replica.set_files_dir(status.files_dir());
  replica.set_kept_dir(report.kept_dir());
  if (report.kept_dir().empty()) return;
  job.set_has_kept_files(true);
  pb::FileState& files = *job.mutable_files();
  if (files.copies_size() < kMaxNotedCopies) {
    pb::NodeCopy& copy = *files.add_copies();
    copy.set_node(replica.node());
    copy.set_dir(report.kept_dir());
  }
  if (files.troubles_size() == kMaxTroubles) files.mutable_troubles()->DeleteSubrange(0, 1);
  if (!status.files_trouble().empty())
    files.add_troubles(Format("attempt {}, {} on {}: {}", job.attempt().number(), replica.name(),
                              replica.node(), status.files_trouble()));
}

void SettleFiles(State& state, pb::JobRecord& job) {
  if (!job.files().has_ending()) return;
  pb::FileState files = saves::StateOf(job);
  const bool is_spoiled = std::ranges::any_of(
      job.attempt().replicas(), [](const pb::Replica& replica) { return replica.files_ending().spoiled(); });
  if ((OutcomeOf(job.spec(), job.attempt()).succeeded && !is_spoiled) || EndedWhole(job.attempt())) {
    *files.mutable_saved() = files.ending();
    files.clear_ending();
    files.clear_finals();
    if (files.aside_attempt() == job.attempt().number()) files.clear_aside();
    if (ToMicros(files.saved().checkpointed_at()) > ToMicros(job.attempt().checkpointed_at()))
      *job.mutable_attempt()->mutable_checkpointed_at() = files.saved().checkpointed_at();
  } else if (!saves::HaveSameTrees(files.ending().files(), files.saved().files())) {
    if (!files.has_aside() || files.aside_attempt() != job.attempt().number()) {
      EmitEvent(state, job, pb::Event::NOTICE,
                Format("attempt {} ended while files were being written, so they are set aside; `muster pull "
                       "{} --unfinished` has them",
                       job.attempt().number(), LabelOf(job)));
    }
    SetAside(files.ending().files(), job, files);
  }
  saves::SetState(job, std::move(files));
}

bool FallBackToEarlierSave(State& state, pb::JobRecord& job, const pb::Failure& previous) {
  const pb::Failure& failure = job.failure();
  if (!job.files().saved().unproven() || !job.files().saved().has_fallback() || job.files().progressed() ||
      !MayComeOfBadFiles(failure)) {
    return false;
  }
  // The scheduler does not hold a checkpoint that is on a shared path.
  if (!job.files_dir().empty() &&
      (job.files().saved().files().workspace() == job.files().saved().fallback().workspace() ||
       ToMicros(job.attempt().checkpointed_at()) > ToMicros(job.attempt().placed_at())) &&
      job.files().saved().files().inherited() == job.files().saved().fallback().inherited()) {
    return false;
  }
  pb::FileState files = saves::StateOf(job);
  if (files.going_back() == pb::FileState::TRYING) {
    SwapWithFallback(files, pb::FileState::IN_VAIN);
    files.clear_aside();
    saves::SetState(job, std::move(files));
    EmitEvent(state, job, pb::Event::NOTICE,
              "the earlier save did not help, so the newest files stand again");
    return false;
  }
  // The attempt before did not start from these files.
  const bool failed_so_before = !failure.exception().empty() && failure.exception() == previous.exception();
  if (files.going_back() == pb::FileState::IN_VAIN || failed_so_before ||
      saves::HaveSameTrees(files.saved().files(), files.saved().fallback())) {
    return false;
  }
  SetAside(files.saved().files(), job, files);
  SwapWithFallback(files, pb::FileState::TRYING);
  saves::SetState(job, std::move(files));
  job.mutable_failure()->set_action("Muster restarted it from an earlier save, at no cost to its restarts.");
  EmitEvent(
      state, job, pb::Event::NOTICE,
      Format("going back to the save before its newest checkpoint, which may be half written: attempt {} "
             "failed before it wrote another; `muster pull {} --unfinished` has what is set aside",
             job.attempt().number(), LabelOf(job)));
  return true;
}

void PrepareFiles(State& state, pb::JobRecord& job) {
  if (!job.has_files() || !job.has_attempt()) return;
  pb::FileState files = saves::StateOf(job);
  const bool was_cut_short = files.has_ending();
  files.clear_ending();
  files.clear_finals();
  files.clear_progressed();
  files.clear_notes();
  const auto& holders = files.saved().files().nodes();
  const auto lost = std::ranges::find_if(holders, [&](const std::string& node) {
    return !state.nodes.contains(node) || state.nodes.at(node).record.down();
  });
  if (lost != holders.end() && files.saved().has_stored()) {
    files.add_notes(
        Format("some of its newest files are only on {}, which is down, so it gets the last save "
               "that the scheduler has whole",
               *lost));
    EmitEvent(state, job, pb::Event::NOTICE, files.notes(0));
    SetAside(files.saved().files(), job, files);
    pb::Save stored;
    *stored.mutable_files() = files.saved().stored();
    *files.mutable_saved() = std::move(stored);
  } else if (files.going_back() == pb::FileState::TRYING) {
    files.add_notes(
        "it starts from the save before its newest checkpoint, on which the last attempt may have failed");
  } else if (files.has_aside() && files.aside_attempt() == job.attempt().number() && was_cut_short) {
    files.add_notes(
        Format("it starts without the files that the last attempt was writing at its end; `muster pull {} "
               "--unfinished` has them",
               LabelOf(job)));
  }
  saves::SetState(job, std::move(files));
}

void DropFallback(pb::JobRecord& job) {
  if (!job.files().has_saved()) return;
  pb::Save& saved = *job.mutable_files()->mutable_saved();
  saved.clear_fallback();
  saved.clear_unproven();
  job.mutable_files()->clear_going_back();
}

}  // namespace muster::core
