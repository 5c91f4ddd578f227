#include "scheduler/core/admission.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/slurm_components.h"
#include "jobspec/model/slurm_shape.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/reservations.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/users.h"
#include "scheduler/core/verdict.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/queue_access.h"
#include "scheduler/policy/shortfall.h"

namespace muster::core {
namespace {

// Slurm's lists may have a node's address in place of its name.
void NameNodes(const State& state, google::protobuf::RepeatedPtrField<std::string>& names) {
  for (std::string& name : names) {
    if (state.nodes.contains(name)) continue;
    const auto node = std::ranges::find(
        state.nodes, name, [](const auto& entry) { return entry.second.record.inventory().address(); });
    if (node != state.nodes.end()) name = node->first;
  }
}

// Of a range, the most nodes that are free now. Else the fewest that its tasks fit on.
void ChooseNodeCount(const State& state, pb::JobSpec& spec, bool takes_most) {
  jobspec::ApplyShards(spec, state.settings.rules.shards_per_gpu);
  auto [fewest, most] = jobspec::NodesFor(spec.slurm());
  most = std::clamp(static_cast<uint32_t>(state.nodes.size()), fewest, most);
  const auto fits = [&](uint32_t nodes, policy::Horizon horizon) {
    jobspec::ShapeSlurmJob(spec, nodes);
    return jobspec::SlotsOf(spec.roles(0)) <= jobspec::kMaxProcsPerReplica &&
           policy::Place(spec, state.supply, horizon, state.settings.rules);
  };
  for (uint32_t nodes = most; takes_most && nodes > fewest; --nodes) {
    if (fits(nodes, policy::Horizon::kNow)) return;
  }
  for (uint32_t nodes = fewest; fewest < most && nodes <= most; ++nodes) {
    if (fits(nodes, policy::Horizon::kEver)) return;
  }
  jobspec::ShapeSlurmJob(spec, fewest);
}

// Components get nodes of their own if the cluster has enough. Else those with one node may share it.
void ShapeComponents(const State& state, pb::JobSpec& spec) {
  std::vector<pb::JobSpec> parts = jobspec::SplitComponents(spec);
  for (pb::JobSpec& part : parts) ChooseNodeCount(state, part, false);
  spec = jobspec::JoinComponents(parts);
  if (spec.wait_for_nodes() ||
      policy::Place(spec, state.supply, policy::Horizon::kEver, state.settings.rules))
    return;
  for (pb::JobSpec& part : parts) {
    pb::RoleSpec& role = *part.mutable_roles(0);
    role.set_spread(jobspec::CountReplicas(part) > 1 || role.exclusive() || role.all_memory());
  }
  spec = jobspec::JoinComponents(parts);
}

Status CheckFit(const State& state, const std::string& user, const pb::JobSpec& spec) {
  if (spec.spares() > 0) {
    pb::JobSpec padded = jobspec::WithSpares(spec);
    padded.clear_spares();
    const Status fits = CheckFit(state, user, padded);
    return fits.ok() ? fits : fits.error().At("with its " + Count(spec.spares(), "spare"));
  }
  const policy::Rules& rules = state.settings.rules;
  if (const auto amount = state.policy.AmountIfAlone(spec, state.supply))
    return policy::CheckQuotas(rules, user, spec, *amount);
  return spec.wait_for_nodes() ? Status() : policy::ExplainShortfall(spec, state.supply, rules);
}

Result<pb::JobSpec> Updated(const State& state, const pb::JobRecord& job, const Amend& input) {
  const policy::Rules& rules = state.settings.rules;
  const pb::JobSpec& old = job.spec();
  pb::JobSpec spec = old;
  jobspec::ShrinkToLeast(spec);
  spec.set_queue(input.queue.value_or(old.queue()));
  spec.set_time_limit_s(input.time_limit_s.value_or(old.time_limit_s()));
  spec.set_preemptible(input.preemptible.value_or(old.preemptible()));
  spec.set_reservation(input.reservation.value_or(old.reservation()));
  const bool moves = spec.queue() != old.queue();
  if (rules.queues.contains(old.queue()) && old.priority() == rules.queues.at(old.queue()).default_priority)
    spec.clear_priority();
  policy::ApplyQueueDefaults(rules, spec);
  if (input.priority || !moves) spec.set_priority(input.priority.value_or(old.priority()));
  // What an administrator has granted may stay.
  MUSTER_TRY(policy::Permit(rules, PersonOf(state, job.user()), spec,
                            {.priority = input.by_admin || (!moves && spec.priority() <= old.priority()),
                             .time = !moves && (input.by_admin || spec.time_limit_s() <= old.time_limit_s() ||
                                                old.time_limit_s() == 0)}));
  if (moves || !spec.preemptible()) MUSTER_TRY(CheckFit(state, job.user(), spec));
  if (input.reservation || moves) MUSTER_TRY(CheckReservation(state, job.user(), spec));
  return spec;
}

std::string DescribeTerms(const pb::JobSpec& spec) {
  return Format("queue {}, priority {}, {}{}{}", spec.queue(), spec.priority(),
                spec.time_limit_s() > 0
                    ? "time limit " + FormatDuration(std::chrono::seconds(spec.time_limit_s()))
                    : "no time limit",
                spec.preemptible() ? ", preemptible" : "",
                spec.reservation().empty() ? "" : ", reservation " + spec.reservation());
}

Status CheckMayLengthen(const State& state, const pb::JobRecord& job, const pb::JobSpec& spec,
                        bool by_admin) {
  if (!by_admin)
    return Error{ErrorCode::kDenied,
                 "only an administrator may lengthen the time limit of a job that has started", "ask one"};
  if (const auto window = state.policy.calendar().FirstConflict(spec, job.allocation(), WallTime(state),
                                                                EndOf(state, job, spec))) {
    const Millis longest =
        window->start - EndOf(state, job, job.spec()) + std::chrono::seconds(job.spec().time_limit_s());
    return Error{
        ErrorCode::kConflict, "it would run into " + policy::TitleOf(*window->reservation),
        Format("its limit can be at most {}",
               FormatDuration(std::chrono::floor<std::chrono::seconds>(std::max(longest, Millis(0)))))};
  }
  for (const pb::Replica& replica : job.attempt().replicas()) {
    // Its supervisor would keep to the old limit.
    if (!HasEnded(replica) && !state.nodes.at(replica.node()).connected)
      return Error{ErrorCode::kConflict, replica.node() + " is not connected", "try again once it is"};
  }
  return {};
}

Status ChangeTimeLimit(State& state, pb::JobRecord& job, const Amend& input) {
  const pb::Attempt& attempt = job.attempt();
  if (attempt.phase() == pb::Attempt::STOPPING) return Error{ErrorCode::kConflict, "it is stopping"};
  const auto is_too_old = [](const pb::Replica& replica) {
    return !HasEnded(replica) && !replica.takes_time_limit();
  };
  if (attempt.phase() == pb::Attempt::STARTED && std::ranges::any_of(attempt.replicas(), is_too_old)) {
    return Error{ErrorCode::kConflict, "it was started by a release that cannot change a time limit",
                 "`muster requeue --hold` makes it a waiting job, which can be changed"};
  }
  pb::JobSpec spec = job.spec();
  spec.set_time_limit_s(input.time_limit_s.value_or(0));
  if (policy::LengthOf(spec) > policy::LengthOf(job.spec()))
    MUSTER_TRY(CheckMayLengthen(state, job, spec, input.by_admin));
  job.mutable_spec()->set_time_limit_s(spec.time_limit_s());
  job.mutable_attempt()->set_time_limit_changed(attempt.phase() == pb::Attempt::STARTED);
  for (int position = 0; position < attempt.replicas_size(); ++position) SendTimeLimit(state, job, position);
  EmitEvent(state, job, pb::Event::UPDATED, "changed to " + DescribeTerms(spec));
  MarkChanged(state, job);
  return {};
}

}  // namespace

Status Admit(const State& state, Submit& input) {
  pb::JobSpec& spec = input.spec;
  jobspec::ApplyDefaults(spec);
  MUSTER_TRY(jobspec::Validate(spec, input.payload));
  jobspec::ShrinkToLeast(spec);
  policy::ChooseProject(state.settings.rules, input.user, spec);
  MUSTER_TRY(policy::ChooseQueue(state.settings.rules, spec));
  policy::ApplyQueueDefaults(state.settings.rules, spec);
  MUSTER_TRY(policy::Permit(state.settings.rules, PersonOf(state, input.user), spec,
                            {.priority = input.any_priority}));
  NameNodes(state, *spec.mutable_nodelist());
  NameNodes(state, *spec.mutable_exclude());
  if (spec.has_slurm()) {
    jobspec::IsHeterogeneous(spec) ? ShapeComponents(state, spec)
                                   : ChooseNodeCount(state, spec, spec.slurm().max_nodes() > 0);
    MUSTER_TRY(jobspec::Validate(spec, input.payload));
  }
  for (const std::string& node : spec.exclude()) {
    if (!state.nodes.contains(node) && !spec.wait_for_nodes()) {
      return Invalid("exclude: there is no node " + Quoted(node), "`muster nodes` lists them");
    }
  }
  for (const pb::JobRecord& other : input.awaited) {
    // Unfinished in the store and gone from the core, it has been removed in this very batch.
    const uint64_t id = other.id() != 0 ? other.id() : other.array();
    if (id != 0 && !other.has_ended_at() && !state.jobs.contains(id))
      return Invalid("dependency: there is no job " + LabelOf(other), "it has just been removed");
  }
  MUSTER_TRY(CheckJobLimit(state, input.user));
  MUSTER_TRY(CheckFit(state, input.user, spec));
  return CheckReservation(state, input.user, spec);
}

Status Handle(State& state, Submit input) {
  if (const Status admitted = Admit(state, input); !admitted.ok())
    return admitted.error().At("job not submitted");
  pb::JobRecord fresh;
  fresh.set_user(input.user);
  fresh.set_held(input.spec.hold());
  if (!input.spec.array().empty()) {
    fresh.mutable_elements()->assign(jobspec::ParseArray(input.spec.array())->indices.size(),
                                     jobspec::element::kUnstarted);
  }
  *fresh.mutable_spec() = std::move(input.spec);
  *fresh.mutable_submitted_at() = ToTimestamp(state.now.wall_micros);
  if (input.files) saves::SetState(fresh, std::move(*input.files));
  fresh.set_resume_dir(input.resume_dir);
  pb::JobRecord& job = CreateJob(state, std::move(fresh));
  AddConditions(state, job, input.awaited);

  pb::PayloadRecord& payload = *state.effects.records.emplace_back().mutable_payload();
  payload.set_job(job.id());
  jobspec::DropUninheritable(input.payload);
  *payload.mutable_payload() = std::move(input.payload);
  EmitEvent(state, job, pb::Event::SUBMITTED,
            Format("submitted by {}: {}", job.user(), jobspec::DescribeRequest(job.spec())));
  MarkChanged(state, job);
  return {};
}

Status Handle(State& state, const Amend& input) {
  pb::JobRecord* job = FindUnfinished(state, input.job);
  const bool is_only_time =
      input.time_limit_s && !input.priority && !input.queue && !input.preemptible && !input.reservation;
  if (job == nullptr || (job->state() != pb::JobState::PENDING && !(is_only_time && HasLiveAttempt(*job)))) {
    return Error{ErrorCode::kConflict,
                 Format("job {} has {}", job != nullptr ? LabelOf(*job) : std::to_string(input.job),
                        job != nullptr ? "started" : "ended"),
                 "only a waiting job can be changed, or the time limit of one that runs; `muster requeue "
                 "--hold` makes it wait"};
  }
  if (std::abs(int64_t{input.priority.value_or(0)}) > jobspec::kMaxPriority ||
      input.time_limit_s > jobspec::kMaxTimeLimitSeconds)
    return Invalid("the priority or the time limit is out of range");
  if (HasLiveAttempt(*job)) {
    const Status changed = ChangeTimeLimit(state, *job, input);
    return changed.ok() ? changed : changed.error().At(Format("job {} not changed", LabelOf(*job)));
  }
  const auto spec = Updated(state, *job, input);
  if (!spec.ok()) return spec.error().At(Format("job {} not changed", LabelOf(*job)));
  std::vector<pb::JobRecord*> jobs = {job};
  for (auto entry = state.elements.lower_bound({input.job, 0});
       entry != state.elements.end() && entry->first.first == input.job; ++entry) {
    if (state.jobs.at(entry->second).state() == pb::JobState::PENDING)
      jobs.push_back(&state.jobs.at(entry->second));
  }
  for (pb::JobRecord* each : jobs) {
    Withdraw(state, *each);
    *each->mutable_spec() = *spec;
    EmitEvent(state, *each, pb::Event::UPDATED, "changed to " + DescribeTerms(*spec));
    MarkChanged(state, *each);
  }
  return {};
}

Status Handle(State& state, TakeId /*input*/) {
  state.cluster.set_last_job(state.cluster.last_job() + 1);
  *state.effects.records.emplace_back().mutable_cluster() = state.cluster;
  return {};
}

Status CheckJobLimit(const State& state, const std::string& user) {
  const auto count = state.jobs_by_user.find(user);
  if (count == state.jobs_by_user.end() || count->second < state.settings.max_jobs_per_user) return {};
  return Error{
      ErrorCode::kConflict,
      Format("{} has the limit of {}", user, Count(state.settings.max_jobs_per_user, "unfinished job")),
      "wait for some to end, cancel some, or raise max_jobs_per_user"};
}

}  // namespace muster::core
