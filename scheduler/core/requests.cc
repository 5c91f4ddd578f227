#include "scheduler/core/requests.h"

#include "common/format.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/orders.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/shortfall.h"

namespace muster::core {
namespace {

constexpr int kMaxSignalsPerAttempt = 1000;
constexpr uint32_t kHighestSignal = 64;

Status Admit(const State& state, const Submit& input) {
  MUSTER_TRY(jobspec::Validate(input.spec, input.payload));
  if (input.spec.queue() != jobspec::kDefaultQueue) {
    return Invalid("there is no queue " + Quoted(input.spec.queue()), "the only queue is 'default'");
  }
  if (state.jobs.size() >= state.settings.max_unfinished_jobs) {
    return Error{ErrorCode::kConflict,
                 Format("the cluster has its limit of {} unfinished jobs", state.jobs.size()),
                 "wait for some to end, or cancel some"};
  }
  if (input.spec.wait_for_nodes() || policy::Place(input.spec, state.supply, policy::Horizon::kEver))
    return {};
  return policy::ExplainShortfall(input.spec, state.supply);
}

}  // namespace

Status Handle(State& state, Submit input) {
  jobspec::ApplyDefaults(input.spec);
  if (const Status admitted = Admit(state, input); !admitted.ok())
    return admitted.error().At("job not submitted");
  const uint64_t id = state.cluster.last_job() + 1;
  state.cluster.set_last_job(id);
  pb::JobRecord& job = state.jobs[id];
  job.set_id(id);
  job.set_user(input.user);
  *job.mutable_spec() = std::move(input.spec);
  *job.mutable_submitted_at() = ToTimestamp(state.now.wall_micros);
  job.set_files_dir(Format("{}/{}", state.settings.files_dir, id));
  SetState(job, pb::JobState::PENDING, pb::Reason::NONE, "queued");

  pb::PayloadRecord& payload = *state.effects.records.emplace_back().mutable_payload();
  payload.set_job(id);
  jobspec::DropUninheritable(input.payload);
  *payload.mutable_payload() = std::move(input.payload);
  Announce(state, job, pb::Event::SUBMITTED,
           Format("submitted by {}: {}", job.user(), jobspec::DescribeRequest(job.spec())));
  state.policy->Enqueue(id, job.spec());
  return {};
}

Status Handle(State& state, const Cancel& input) {
  const auto found = state.jobs.find(input.job);
  if (found == state.jobs.end()) return {};
  pb::JobRecord& job = found->second;
  if (jobspec::IsFinal(job.state()) || job.cancel_requested()) return {};
  job.set_cancel_requested(true);
  Touch(state, job);
  if (job.attempt().phase() == pb::Attempt::STOPPING) {
    SetState(job, pb::JobState::STOPPING, pb::Reason::CANCELLED, "stopping because it was cancelled");
    Announce(state, job, pb::Event::STOPPING, job.message());
  }
  Advance(state, job);
  return {};
}

Status Handle(State& state, const SendSignal& input) {
  if (input.number == 0 || input.number > kHighestSignal)
    return Invalid(Format("there is no signal {}", input.number));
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
  Announce(state, job, pb::Event::SIGNALLED, "sent " + SignalName(static_cast<int>(input.number)));
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    DeliverSignal(state, job, position, job.attempt().signals_size());
  }
  return {};
}

Status Handle(State& state, const Remove& input) {
  const uint64_t id = input.job.id();
  MUSTER_CHECK(state.jobs.contains(id) || jobspec::IsFinal(input.job.state()));
  pb::JobRecord& job = state.jobs.try_emplace(id, input.job).first->second;
  if (job.remove_requested()) return {};
  if (jobspec::IsFinal(job.state())) {
    Delete(state, job);
    return {};
  }
  job.set_remove_requested(true);
  Touch(state, job);
  return Handle(state, Cancel{id});
}

}  // namespace muster::core
