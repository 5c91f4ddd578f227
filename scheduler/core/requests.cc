#include "scheduler/core/requests.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/admission.h"
#include "scheduler/core/arrays.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/reboots.h"
#include "scheduler/core/recall.h"
#include "scheduler/core/reservations.h"
#include "scheduler/core/saves.h"
#include "scheduler/core/spares.h"
#include "scheduler/core/users.h"

namespace muster::core {
namespace {

constexpr int kMaxSignalsPerAttempt = 1000;
constexpr uint32_t kHighestSignal = 64;

// What the core has of a job is newer than what the store had.
pb::JobRecord& Attach(State& state, const pb::JobRecord& stored) {
  if (const auto found = state.jobs.find(stored.id()); found != state.jobs.end()) return found->second;
  MUSTER_CHECK(jobspec::IsFinal(stored.state()));
  state.changed_jobs.insert(stored.id());
  return AddJob(state, stored);
}

}  // namespace

Status Handle(State& state, const Checkpointed& input) {
  pb::JobRecord* job = FindUnfinished(state, input.job);
  if (job == nullptr) return {};
  *job->mutable_checkpointed_at() = ToTimestamp(state.now.wall_micros);
  // What a replica hands in at its end may be old.
  if (job->attempt().phase() == pb::Attempt::STARTED)
    *job->mutable_attempt()->mutable_checkpointed_at() = job->checkpointed_at();
  PlanMove(state, *job);
  MarkChanged(state, *job);
  return {};
}

Status Handle(State& state, const LogTails& input) {
  pb::JobRecord* job = FindUnfinished(state, input.job);
  if (state.awaiting_tails.contains(input.job) && job->attempt().uid() == input.attempt_uid)
    EndAttempt(state, *job, input.tails);
  return {};
}

Status Handle(State& state, const Notice& input) {
  pb::JobRecord* job = FindUnfinished(state, input.job);
  if (job == nullptr || job->attempt().uid() != input.attempt_uid ||
      job->attempt().phase() != pb::Attempt::STARTED || job->attempt().hung())
    return {};
  pb::Attempt& attempt = *job->mutable_attempt();
  auto& findings = *attempt.mutable_findings();
  if (const auto old = std::ranges::find(findings, input.finding.kind(), &pb::Finding::kind);
      old != findings.end())
    findings.erase(old);
  if (input.stacks) *attempt.mutable_stacks() = *input.stacks;
  if (input.is_hang) attempt.set_hung(true);
  if (!input.finding.message().empty()) *findings.Add() = input.finding;
  if (!input.finding.message().empty() && !input.is_hang)
    EmitEvent(state, *job, pb::Event::NOTICE, input.finding.message());
  if (input.finding.message().empty() && input.finding.kind() == pb::Finding::STALL)
    EmitEvent(state, *job, pb::Event::PROGRESS, "it moves again");
  MarkChanged(state, *job);
  return {};
}

Status Handle(State& state, Configure input) {
  state.settings = std::move(input.settings);
  state.policy.SetRules(state.settings.rules);
  return {};
}

Status Handle(State& state, const Cancel& input) {
  const auto found = state.jobs.find(input.job);
  if (found == state.jobs.end()) return {};
  pb::JobRecord& job = found->second;
  if (jobspec::IsFinal(job.state()) || job.cancel_requested()) return {};
  if (input.exit_code && !job.spec().alloc())
    return Invalid("only an allocation ends with a code of its user's choice");
  // Whatever stopped it first is its outcome.
  if (input.exit_code && job.attempt().phase() == pb::Attempt::STOPPING) return {};
  if (input.exit_code && job.attempt().phase() == pb::Attempt::STARTED)
    job.set_release_code(*input.exit_code);
  job.set_cancel_requested(true);
  MarkChanged(state, job);
  if (job.attempt().phase() == pb::Attempt::STOPPING) {
    SetState(job, pb::JobState::STOPPING, pb::Reason::CANCELLED, "stopping because it was cancelled");
    EmitEvent(state, job, pb::Event::STOPPING, job.message());
    // A replica whose processes have exited may be waiting for a disk, and has not been told to stop.
    SendNextOrders(state, job);
  }
  Advance(state, job);
  return {};
}

Status Handle(State& state, const SendSignal& input) {
  if (input.number == 0 || input.number > kHighestSignal) {
    return Invalid(Format("there is no signal {}", input.number));
  }
  const auto found = state.jobs.find(input.job);
  if (found == state.jobs.end() || !HasLiveAttempt(found->second) ||
      found->second.attempt().steps().empty()) {
    return Error{ErrorCode::kConflict, Format("job {} is not running", input.job),
                 "only a running job can be signalled"};
  }
  pb::JobRecord& job = found->second;
  if (job.attempt().signals_size() >= kMaxSignalsPerAttempt) {
    return Error{ErrorCode::kConflict,
                 Format("job {} has had its limit of {} signals", input.job, kMaxSignalsPerAttempt)};
  }
  job.mutable_attempt()->add_signals(input.number);
  job.mutable_attempt()->add_signal_audiences(
      input.audience.value_or(job.spec().runtime() == jobspec::kSlurmRuntime ? pb::Audience::SCRIPT_AND_TASKS
                                                                             : pb::Audience::COMMAND));
  EmitEvent(state, job, pb::Event::SIGNALLED, "sent " + SignalName(static_cast<int>(input.number)));
  job.mutable_attempt()->add_signal_events(job.last_event());
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    DeliverSignal(state, job, position, job.attempt().signals_size() - 1);
  }
  return {};
}

Status Handle(State& state, const SetHeld& input) {
  const auto found = state.jobs.find(input.job);
  const bool finished = found == state.jobs.end() || jobspec::IsFinal(found->second.state());
  if (finished || (input.held && found->second.state() != pb::JobState::PENDING)) {
    return Error{ErrorCode::kConflict, Format("job {} has {}", input.job, finished ? "ended" : "started"),
                 input.held ? "`muster requeue --hold` puts it back in the queue, held"
                            : "`muster requeue` runs it again"};
  }
  pb::JobRecord& job = found->second;
  // It may be running already.
  if (!input.held) MUSTER_TRY(CheckNoRecallIsDue(state, job.id()));
  input.held ? EndExemptions(state, job) : ExemptFromHold(state, job);
  if (job.held() == input.held) return {};
  job.set_held(input.held);
  MarkChanged(state, job);
  if (input.held) return {};
  if (job.state() == pb::JobState::PENDING) SetState(job, pb::JobState::PENDING, pb::Reason::NONE, "queued");
  EmitEvent(state, job, pb::Event::RELEASED, "released");
  return {};
}

Status Handle(State& state, const Requeue& input) {
  if (input.job.spec().slurm().no_requeue()) {
    return Error{ErrorCode::kConflict, Format("job {} was submitted with --no-requeue", LabelOf(input.job)),
                 "submit it again"};
  }
  if (!state.jobs.contains(input.job.id())) MUSTER_TRY(CheckJobLimit(state, input.job.user()));
  pb::JobRecord& job = Attach(state, input.job);
  pb::JobRecord* array = input.array ? &Attach(state, *input.array) : nullptr;
  const bool finished = jobspec::IsFinal(job.state());
  for (const pb::JobRecord* whole : {&job, array}) {
    if (whole == nullptr ||
        (!whole->remove_requested() && (!whole->cancel_requested() || jobspec::IsFinal(whole->state()))))
      continue;
    return Error{
        ErrorCode::kConflict,
        Format("job {} is being {}", LabelOf(*whole), whole->remove_requested() ? "removed" : "cancelled"),
        "`muster wait` waits for its end"};
  }
  if (!finished && !HasLiveAttempt(job) && !IsArray(job)) {
    return Error{ErrorCode::kConflict, Format("job {} is in the queue already", LabelOf(job)),
                 "`muster hold` and `muster release` hold it and let it go"};
  }
  if (array != nullptr && jobspec::IsFinal(array->state())) {
    array->clear_held();
    StartOver(state, *array);
    ReviveConditions(state, *array, input.awaited);
  }
  job.set_held(input.hold);
  if (!input.hold) ExemptFromHold(state, job);
  MarkChanged(state, job);
  if (IsArray(job))
    std::ranges::replace(*job.mutable_elements(), jobspec::element::kSkipped, jobspec::element::kUnstarted);
  for (const size_t position : input.forgotten) {
    if (!state.elements.contains({job.id(), ArrayOf(state, job).indices[position]}))
      (*job.mutable_elements())[position] = jobspec::element::kUnstarted;
  }
  // Its reservation may be over, or a later one may have that name.
  for (pb::JobRecord* each : {&job, array}) {
    if (each != nullptr && finished && each->state() != pb::JobState::RUNNING &&
        state.policy.queue_state().GroupOf(each->id()) == nullptr &&
        !CheckReservation(state, each->user(), each->spec()).ok())
      each->mutable_spec()->clear_reservation();
  }
  if (finished) {
    if (job.files().inherited() && !job.files().direct_predecessors().empty())
      job.mutable_files()->set_inherits_again(true);
    StartOver(state, job);
    ReviveConditions(state, job, input.awaited);
  }
  if (!HasLiveAttempt(job)) return {};
  job.mutable_attempt()->set_stop_reason(pb::Reason::REQUEUED);
  job.mutable_attempt()->set_message("it was requeued");
  if (input.by_itself) job.mutable_attempt()->set_requeued_itself(true);
  return {};
}

Status Handle(State& state, const Remove& input) {
  pb::JobRecord& job = Attach(state, input.job);
  if (job.remove_requested()) return {};
  if (jobspec::IsFinal(job.state())) {
    Delete(state, job);
    return {};
  }
  job.set_remove_requested(true);
  MarkChanged(state, job);
  // Its files need no saving now.
  if (job.attempt().phase() == pb::Attempt::STOPPING &&
      std::ranges::any_of(job.attempt().replicas(), &pb::Replica::unsaved))
    SendNextOrders(state, job);
  return Handle(state, Cancel{job.id()});
}

Status Handle(State& state, const Expire& input) {
  // A user has just done something with it.
  if (state.jobs.contains(input.job.id()) || !jobspec::IsFinal(input.job.state())) return {};
  pb::JobRecord& job = Attach(state, input.job);
  if (input.only_logs) {
    job.set_first_logged_attempt(job.attempt().number() + 1);
    return {};
  }
  job.clear_files_dir();
  Delete(state, job);
  return {};
}

Status Handle(State& state, const UploadedLate& input) {
  if (state.jobs.contains(input.job.id()) || !jobspec::IsFinal(input.job.state()) ||
      input.job.files().version() != input.files.version())
    return Error{ErrorCode::kConflict, "its files have changed"};
  pb::JobRecord& job = Attach(state, input.job);
  saves::SetState(job, input.files);
  if (!job.files().saved().files().nodes().empty()) return {};
  job.mutable_files()->mutable_saved()->clear_stored();
  // It follows the warnings that say why they stayed.
  NoteTrouble(state, job, "the scheduler has since fetched the files that it had no room for");
  return {};
}

Status Handle(State& state, const BuildShared& input) {
  const auto found = state.jobs.find(input.job);
  if (found == state.jobs.end() || found->second.attempt().phase() != pb::Attempt::PREPARING ||
      found->second.attempt().uid() != input.build.attempt_uid())
    return {};
  auto& builds = *found->second.mutable_builds();
  const auto is_replaced = [&](const pb::BuildRecord& each) {
    return each.attempt_uid() != input.build.attempt_uid() ||
           (each.topic() == input.build.topic() && each.key() == input.build.key());
  };
  builds.erase(std::remove_if(builds.begin(), builds.end(), is_replaced), builds.end());
  *builds.Add() = input.build;
  state.changed_jobs.insert(input.job);
  return {};
}

Status Handle(State& state, const FilesDrained& input) {
  using enum FilesDrained::Step;
  if (!state.jobs.contains(input.job.id()) && !jobspec::IsFinal(input.job.state())) return {};
  pb::JobRecord& job = Attach(state, input.job);
  if (job.files().has_drained() == (input.step == kBegun) || (input.step == kLost && !job.has_ended_at()))
    return {};
  pb::FileState files = saves::StateOf(job);
  if (input.step == kLost) {
    files.mutable_saved()->Clear();
    *files.mutable_saved()->mutable_files() = files.drained();
  }
  *files.mutable_drained() = input.step == kBegun ? files.saved().files() : input.files;
  if (input.step == kDone || input.step == kLost) files.clear_drained();
  saves::SetState(job, std::move(files));
  if (input.step == kLost)
    NoteTrouble(state, job,
                "its newest files were lost with both nodes that kept them, so it has the last save that "
                "reached the file store");
  if (!job.has_ended_at()) MarkChanged(state, job);
  state.changed_jobs.insert(job.id());
  return {};
}

Status Handle(State& state, const Restored& input) {
  // Past all of the lost time, and far enough for every Watch to be told that it has missed events.
  constexpr uint64_t kEventsPerEpoch = 1'000'000;
  state.cluster.set_epoch(std::max(state.cluster.epoch() + 1, input.epoch));
  state.cluster.set_last_job(std::max(state.cluster.last_job(), input.last_job));
  state.cluster.set_last_event(
      std::max(state.cluster.last_event() + kEventsPerEpoch, state.cluster.epoch() * kEventsPerEpoch));
  *state.effects.records.emplace_back().mutable_cluster() = state.cluster;

  Audit(state, "cluster.restore", "", "the store went back to an earlier state");
  for (auto& [name, node] : state.nodes) {
    node.record.set_unheard_since_restore(true);
    // It may have been rebooted since the backup.
    MUSTER_TRY(CancelReboot(state, node, "the scheduler was restored from a backup"));
    state.changed_nodes.insert(name);
  }
  for (auto& [id, job] : state.jobs) {
    if (HasLiveAttempt(job) && !job.attempt().steps().empty()) {
      // Its nodes may know steps of the lost time.
      job.mutable_attempt()->set_last_step(job.attempt().last_step() + jobspec::kMaxSteps);
      state.changed_jobs.insert(id);
      continue;
    }
    // It may have run since the backup.
    job.set_held(true);
    if (HasLiveAttempt(job)) job.mutable_attempt()->set_phase(pb::Attempt::ENDED);
    SetState(job, pb::JobState::PENDING, pb::Reason::HELD,
             "held by a restore, as it may have run since the backup");
    EmitEvent(state, job, pb::Event::WAITING, job.message());
    MarkChanged(state, job);
  }
  return {};
}

}  // namespace muster::core
