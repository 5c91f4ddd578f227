#include "scheduler/core/recall.h"

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/arrays.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/leftovers.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/replicas.h"
#include "scheduler/core/requests.h"
#include "scheduler/core/saves.h"

namespace muster::core {
namespace {

bool MayTakeBack(const State& state, const pb::JobRecord& recalled) {
  const auto is_member = [&](const pb::Replica& replica) { return state.nodes.contains(replica.node()); };
  if (!HasLiveAttempt(recalled) || !std::ranges::all_of(recalled.attempt().replicas(), is_member))
    return false;
  if (!state.jobs.contains(recalled.id())) return true;
  const pb::JobRecord& job = state.jobs.at(recalled.id());
  if (jobspec::IsFinal(job.state()) || job.cancel_requested() ||
      job.attempt().epoch() == state.cluster.epoch())
    return false;
  // The backup may have the attempt, but from before its start.
  return job.attempt().uid() == recalled.attempt().uid()
             ? job.attempt().steps().empty()
             : !job.has_attempt() || job.attempt().number() < recalled.attempt().number();
}

// Stores the attempts before `recalled`: the one that the backup has, and blank ones for those after it.
void FillHistory(State& state, const pb::JobRecord& job, const pb::Attempt& recalled) {
  for (uint32_t number = job.attempt().number(); number < recalled.number(); ++number) {
    pb::AttemptRecord& past = *state.effects.records.emplace_back().mutable_attempt();
    past.set_job(job.id());
    pb::Attempt& attempt = *past.mutable_attempt();
    if (number == job.attempt().number()) attempt = job.attempt();
    if (attempt.has_ended_at()) continue;
    attempt.set_number(number);
    attempt.set_phase(pb::Attempt::ENDED);
    attempt.set_logs_incomplete(true);
    attempt.set_message("its end was lost in a restore");
    *attempt.mutable_ended_at() = recalled.placed_at();
    if (!attempt.has_placed_at()) *attempt.mutable_placed_at() = recalled.placed_at();
  }
}

pb::JobRecord& AddForgotten(State& state, pb::JobRecord job, pb::Payload payload) {
  pb::PayloadRecord& record = *state.effects.records.emplace_back().mutable_payload();
  record.set_job(job.id());
  *record.mutable_payload() = std::move(payload);
  job.clear_attempt();
  job.clear_allocation();
  job.clear_spares();
  job.clear_lent();
  job.clear_late_attempt();
  job.clear_event_count();
  job.mutable_spec()->clear_trial();
  if (job.array() != 0 && (FindUnfinished(state, job.array()) == nullptr ||
                           ElementState(state, job) != jobspec::element::kUnstarted)) {
    job.mutable_files()->add_troubles(
        Format("it was {}_{}, and a restore has lost that array with its elements that were not running",
               job.array(), job.array_index()));
    // Another attempt would not know its index.
    job.set_held(true);
    job.clear_array();
    job.clear_array_index();
  }
  return AddJob(state, std::move(job));
}

pb::JobRecord& TakeBack(State& state, Recalled& input) {
  const pb::JobRecord& recalled = *input.job;
  const bool is_known = state.jobs.contains(recalled.id());
  pb::JobRecord& job =
      is_known ? state.jobs.at(recalled.id()) : AddForgotten(state, recalled, std::move(input.payload));
  Withdraw(state, job);
  state.log_deadlines.Clear(job.id());
  state.awaiting_tails.erase(job.id());
  DropConditions(state, job);
  FillHistory(state, job, recalled.attempt());
  if (is_known) job.clear_held();
  if (!input.has_its_files && !is_known) {
    pb::FileState files;
    *files.mutable_troubles() = job.files().troubles();
    *files.mutable_direct_predecessors() = job.files().direct_predecessors();
    files.set_inherits_again(!files.direct_predecessors().empty());
    saves::SetState(job, std::move(files));
  }
  if (input.has_its_files && is_known &&
      ToMicros(recalled.files().saved().time()) >= ToMicros(job.files().saved().time()))
    saves::SetState(job, saves::StateOf(recalled));
  if (job.has_files()) {
    job.mutable_files()->clear_ending();
    job.mutable_files()->clear_finals();
    job.mutable_files()->set_inherited(true);
  }
  *job.mutable_spec()->mutable_roles() = recalled.spec().roles();
  *job.mutable_attempt() = recalled.attempt();
  *job.mutable_started_at() = recalled.started_at();
  // Its nodes may know steps of the lost time.
  job.mutable_attempt()->set_last_step(job.attempt().last_step() + jobspec::kMaxSteps);
  SetState(job, pb::JobState::STARTING, pb::Reason::NONE, "starting");
  SetElementState(state, job, jobspec::element::kActive);
  pb::Allocation allocation = recalled.allocation();
  // The spares of that time are not known.
  for (pb::Placement& placement : *allocation.mutable_placements()) placement.clear_lender();
  Allocate(state, job, std::move(allocation));
  EmitEvent(state, job, pb::Event::NOTICE,
            "this attempt began after the backup, and was recovered from its nodes");
  const bool inherits_all_again = job.files().inherits_again() && job.spec().resume_from().empty();
  if (!input.has_its_files && !recalled.files().saved().files().inherited().empty() && !inherits_all_again)
    NoteTrouble(
        state, job,
        "the files that it took over from other jobs were lost in a restore, so a restart lacks them");
  MarkChanged(state, job);
  return job;
}

}  // namespace

Status Handle(State& state, Recalled input) {
  const pb::ReplicaId id = input.report.id();
  const auto found = state.nodes.find(input.node);
  if (found == state.nodes.end() || !found->second.recalled.contains({id.attempt_uid(), id.position()}))
    return {};
  found->second.recalled[{id.attempt_uid(), id.position()}] = true;
  const auto is_of_attempt = [&](const pb::Leftover& each) {
    return each.id().attempt_uid() == id.attempt_uid();
  };
  if (std::ranges::none_of(found->second.record.leftovers(), is_of_attempt)) return {};
  const auto is_requeued = [&] {
    return !input.requeue || state.jobs.contains(id.job()) || Handle(state, *input.requeue).ok();
  };
  if (!input.job || !MayTakeBack(state, *input.job) || !is_requeued()) {
    if (input.report.status().phase() >= pb::ReplicaStatus::ENDED)
      OnUnwanted(state, found->second, input.report);
    return {};
  }
  const pb::JobRecord& job = TakeBack(state, input);
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    Node& node = state.nodes.at(job.attempt().replicas(position).node());
    DropLeftovers(state, node, is_of_attempt);
    node.recalled.erase({id.attempt_uid(), position});
    if (node.record.down()) LoseReplicas(state, node, "its node is down");
    pb::SchedulerMessage message;
    *message.mutable_recall()->mutable_id() = IdOf(job, position);
    message.mutable_recall()->set_is_known(true);
    Send(state, node.record.name(), std::move(message));
  }
  return {};
}

Status CheckNoRecallIsDue(const State& state, uint64_t job) {
  const auto known = state.jobs.find(job);
  if (state.cluster.epoch() == 1 || job > state.cluster.last_job() ||
      (known != state.jobs.end() && known->second.attempt().epoch() == state.cluster.epoch()))
    return {};
  const auto may_tell = [](const auto& each) {
    const Node& node = each.second;
    const auto is_open = [](const auto& recall) { return !recall.second; };
    return !node.record.down() &&
           (node.record.unheard_since_restore() || std::ranges::any_of(node.recalled, is_open));
  };
  if (std::ranges::none_of(state.nodes, may_tell)) return {};
  return Error{ErrorCode::kUnavailable, Format("job {} may yet be recovered from its nodes", job)};
}

}  // namespace muster::core
