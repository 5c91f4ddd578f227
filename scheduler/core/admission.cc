#include "scheduler/core/admission.h"

#include <algorithm>

#include "common/format.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/slurm_shape.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/gate.h"
#include "scheduler/policy/placement.h"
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
void ChooseNodeCount(const State& state, pb::JobSpec& spec) {
  auto [fewest, most] = jobspec::NodesFor(spec.slurm());
  most = std::clamp(static_cast<uint32_t>(state.nodes.size()), fewest, most);
  const auto fits = [&](uint32_t nodes, policy::Horizon horizon) {
    jobspec::ShapeSlurmJob(spec, nodes);
    return jobspec::SlotsOf(spec.roles(0)) <= jobspec::kMaxProcsPerReplica &&
           policy::Place(spec, state.supply, horizon);
  };
  for (uint32_t nodes = most; spec.slurm().max_nodes() > 0 && nodes > fewest; --nodes) {
    if (fits(nodes, policy::Horizon::kNow)) return;
  }
  for (uint32_t nodes = fewest; fewest < most && nodes <= most; ++nodes) {
    if (fits(nodes, policy::Horizon::kEver)) return;
  }
  jobspec::ShapeSlurmJob(spec, fewest);
}

}  // namespace

Status Admit(const State& state, Submit& input) {
  pb::JobSpec& spec = input.spec;
  jobspec::ApplyDefaults(spec);
  MUSTER_TRY(jobspec::Validate(spec, input.payload));
  NameNodes(state, *spec.mutable_nodelist());
  NameNodes(state, *spec.mutable_exclude());
  if (spec.has_slurm()) {
    ChooseNodeCount(state, spec);
    MUSTER_TRY(jobspec::Validate(spec, input.payload));
  }
  if (spec.queue() != jobspec::kDefaultQueue) {
    return Invalid("there is no queue " + Quoted(spec.queue()), "the only queue is 'default'");
  }
  for (const std::string& node : spec.exclude()) {
    if (!state.nodes.contains(node) && !spec.wait_for_nodes()) {
      return Invalid("exclude: there is no node " + Quoted(node), "`muster nodes` lists them");
    }
  }
  MUSTER_TRY(CheckRoom(state, input.user));
  if (spec.wait_for_nodes() || policy::Place(spec, state.supply, policy::Horizon::kEver)) return {};
  return policy::ExplainShortfall(spec, state.supply);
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
  fresh.set_checkpoint_tree(input.resume_tree);
  fresh.set_resume_dir(input.resume_dir);
  pb::JobRecord& job = CreateJob(state, std::move(fresh));
  AddConditions(state, job, input.awaited);

  pb::PayloadRecord& payload = *state.effects.records.emplace_back().mutable_payload();
  payload.set_job(job.id());
  jobspec::DropUninheritable(input.payload);
  *payload.mutable_payload() = std::move(input.payload);
  Announce(state, job, pb::Event::SUBMITTED,
           Format("submitted by {}: {}", job.user(), jobspec::DescribeRequest(job.spec())));
  Touch(state, job);
  return {};
}

Status Handle(State& state, TakeId /*input*/) {
  state.cluster.set_last_job(state.cluster.last_job() + 1);
  *state.effects.records.emplace_back().mutable_cluster() = state.cluster;
  return {};
}

Status CheckRoom(const State& state, const std::string& user) {
  const auto count = state.jobs_by_user.find(user);
  if (count == state.jobs_by_user.end() || count->second < state.settings.max_jobs_per_user) return {};
  return Error{
      ErrorCode::kConflict,
      Format("{} has the limit of {}", user, Count(state.settings.max_jobs_per_user, "unfinished job")),
      "wait for some to end, cancel some, or raise max_jobs_per_user"};
}

}  // namespace muster::core
