#include "scheduler/core/requests.h"

#include <algorithm>

#include "common/files.h"
#include "common/format.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/orders.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/shortfall.h"

namespace muster::core {
namespace {

constexpr int kMaxSignalsPerAttempt = 1000;
constexpr uint32_t kHighestSignal = 64;

Status CheckRoom(const State& state, const std::string& user) {
  const auto count = state.jobs_by_user.find(user);
  if (count == state.jobs_by_user.end() || count->second < state.settings.max_jobs_per_user) return {};
  return Error{
      ErrorCode::kConflict,
      Format("{} has the limit of {}", user, Count(state.settings.max_jobs_per_user, "unfinished job")),
      "wait for some to end, cancel some, or raise max_jobs_per_user"};
}

// What the core has of a job is newer than what the store had.
pb::JobRecord& Attach(State& state, const pb::JobRecord& stored) {
  if (const auto found = state.jobs.find(stored.id()); found != state.jobs.end()) return found->second;
  MUSTER_CHECK(jobspec::IsFinal(stored.state()));
  state.changed_jobs.insert(stored.id());
  return AddJob(state, stored);
}

// Empty if no path is shared that could hold it.
std::string FilesDir(const State& state, const pb::JobRecord& job) {
  const auto is_shared = [&](const std::string& path) {
    return std::ranges::any_of(state.settings.shared_paths,
                               [&](const std::string& dir) { return IsWithin(path, dir); });
  };
  // Not to be guessed by another user, or shared with another cluster's job of the same id.
  const std::string name = Format("{}-{:06x}", job.id(), state.now.wall_micros & 0xffffff);
  if (is_shared(state.settings.files_dir)) return Resolve(state.settings.files_dir, name);
  return is_shared(job.spec().dir()) ? Resolve(job.spec().dir(), ".muster/" + name) : "";
}

Status Admit(const State& state, const Submit& input) {
  MUSTER_TRY(jobspec::Validate(input.spec, input.payload));
  if (input.spec.queue() != jobspec::kDefaultQueue) {
    return Invalid("there is no queue " + Quoted(input.spec.queue()), "the only queue is 'default'");
  }
  for (const std::string& node : input.spec.exclude()) {
    if (!state.nodes.contains(node) && !input.spec.wait_for_nodes()) {
      return Invalid("exclude: there is no node " + Quoted(node), "`muster nodes` lists them");
    }
  }
  MUSTER_TRY(CheckRoom(state, input.user));
  if (input.spec.wait_for_nodes() || policy::Place(input.spec, state.supply, policy::Horizon::kEver)) {
    return {};
  }
  return policy::ExplainShortfall(input.spec, state.supply);
}

}  // namespace

Status Handle(State& state, Submit input) {
  jobspec::ApplyDefaults(input.spec);
  if (const Status admitted = Admit(state, input); !admitted.ok()) {
    return admitted.error().At("job not submitted");
  }
  const uint64_t id = state.cluster.last_job() + 1;
  state.cluster.set_last_job(id);
  pb::JobRecord fresh;
  fresh.set_id(id);
  fresh.set_user(input.user);
  fresh.set_held(input.spec.hold());
  pb::JobRecord& job = AddJob(state, std::move(fresh));
  *job.mutable_spec() = std::move(input.spec);
  *job.mutable_submitted_at() = ToTimestamp(state.now.wall_micros);
  job.set_files_dir(FilesDir(state, job));
  job.set_checkpoint_tree(input.resume_tree);
  job.set_resume_dir(input.resume_dir);
  SetState(job, pb::JobState::PENDING, pb::Reason::NONE, "queued");

  pb::PayloadRecord& payload = *state.effects.records.emplace_back().mutable_payload();
  payload.set_job(id);
  jobspec::DropUninheritable(input.payload);
  *payload.mutable_payload() = std::move(input.payload);
  Announce(state, job, pb::Event::SUBMITTED,
           Format("submitted by {}: {}", job.user(), jobspec::DescribeRequest(job.spec())));
  Touch(state, job);
  return {};
}

Status Handle(State& state, const Publish& input) {
  const auto found = state.jobs.find(input.job);
  if (found == state.jobs.end() || jobspec::IsFinal(found->second.state()) ||
      found->second.attempt().uid() != input.attempt_uid) {
    return Error{ErrorCode::kDenied, Format("this is no longer the newest attempt of job {}", input.job)};
  }
  pb::JobRecord& job = found->second;
  if (!job.files_dir().empty()) return Invalid(Format("the files of job {} lie on a shared path", input.job));
  input.checkpoint ? job.set_checkpoint_tree(input.tree) : job.set_output_tree(input.tree);
  state.changed_jobs.insert(job.id());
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
  Announce(state, job, pb::Event::SIGNALLED, "sent " + SignalName(static_cast<int>(input.number)));
  job.mutable_attempt()->add_signal_events(job.last_event());
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    DeliverSignal(state, job, position, job.attempt().signals_size() - 1);
  }
  return {};
}

Status Handle(State& state, const SetHeld& input) {
  const auto found = state.jobs.find(input.job);
  const bool finished = found == state.jobs.end() || jobspec::IsFinal(found->second.state());
  if (finished || (input.held && HasLiveAttempt(found->second))) {
    return Error{ErrorCode::kConflict, Format("job {} has {}", input.job, finished ? "ended" : "started"),
                 input.held ? "`muster requeue --hold` puts it back in the queue, held"
                            : "`muster requeue` runs it again"};
  }
  pb::JobRecord& job = found->second;
  if (job.held() == input.held) return {};
  job.set_held(input.held);
  Touch(state, job);
  if (input.held) return {};
  if (!HasLiveAttempt(job)) SetState(job, pb::JobState::PENDING, pb::Reason::NONE, "queued");
  Announce(state, job, pb::Event::RELEASED, "released");
  return {};
}

Status Handle(State& state, const Requeue& input) {
  if (!state.jobs.contains(input.job.id())) MUSTER_TRY(CheckRoom(state, input.job.user()));
  pb::JobRecord& job = Attach(state, input.job);
  const bool finished = jobspec::IsFinal(job.state());
  if (job.remove_requested() || (job.cancel_requested() && !finished)) {
    return Error{ErrorCode::kConflict,
                 Format("job {} is being {}", job.id(), job.remove_requested() ? "removed" : "cancelled"),
                 "`muster wait` waits for its end"};
  }
  if (!finished && !HasLiveAttempt(job)) {
    return Error{ErrorCode::kConflict, Format("job {} is in the queue already", job.id()),
                 "`muster hold` and `muster release` hold it and let it go"};
  }
  job.set_held(input.hold);
  Touch(state, job);
  if (finished) {
    StartOver(state, job);
    return {};
  }
  job.mutable_attempt()->set_stop_reason(pb::Reason::REQUEUED);
  job.mutable_attempt()->set_message("it was requeued");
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
  Touch(state, job);
  // Its files need no saving now.
  if (job.attempt().phase() == pb::Attempt::STOPPING && job.files_dir().empty()) DriveAll(state, job);
  return Handle(state, Cancel{job.id()});
}

Status Handle(State& state, const Expire& input) {
  // A user has just done something with it.
  if (state.jobs.contains(input.job.id()) || !jobspec::IsFinal(input.job.state())) return {};
  pb::JobRecord& job = Attach(state, input.job);
  job.clear_files_dir();
  Delete(state, job);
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
  for (auto& [id, job] : state.jobs) {
    if (HasLiveAttempt(job) && !job.attempt().steps().empty()) continue;
    // It may have run since the backup.
    job.set_held(true);
    if (HasLiveAttempt(job)) job.mutable_attempt()->set_phase(pb::Attempt::ENDED);
    SetState(job, pb::JobState::PENDING, pb::Reason::HELD,
             "held by a restore, as it may have run since the backup");
    Announce(state, job, pb::Event::WAITING, job.message());
    Touch(state, job);
  }
  return {};
}

}  // namespace muster::core
