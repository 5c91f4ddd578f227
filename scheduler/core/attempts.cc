#include "scheduler/core/attempts.h"

#include <algorithm>

#include "common/format.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using pb::JobState;
using pb::Reason;

// Restarts after the cluster's faults, which the job's own budget does not pay for.
constexpr uint32_t kMaxRelocations = 10;
constexpr Millis kMaxBackOff = std::chrono::minutes(1);

Timestamp WallNow(const State& state) { return ToTimestamp(state.now.wall_micros); }

std::string NameNodes(const pb::Allocation& allocation) {
  constexpr size_t kNamed = 8;
  std::set<std::string, policy::NaturalOrder> nodes;
  for (const pb::Placement& placement : allocation.placements()) nodes.insert(placement.node());
  return nodes.size() <= kNamed ? Join(nodes, ", ") : Count(nodes.size(), "node");
}

void AddReplicas(const pb::JobRecord& job, pb::Attempt& attempt) {
  uint32_t rank = 0;
  for (const pb::RoleSpec& role : job.spec().roles()) {
    for (uint32_t index = 0; index < role.replicas(); ++index) {
      const pb::Placement& placement = job.allocation().placements(attempt.replicas_size());
      pb::Replica& replica = *attempt.add_replicas();
      replica.set_name(Format("{}-{}", role.name(), index));
      replica.set_role(role.name());
      replica.set_index(index);
      replica.set_state(pb::Replica::PREPARING);
      replica.set_node(placement.node());
      replica.set_cpus(placement.cpus());
      replica.set_memory_mib(placement.memory_mib());
      *replica.mutable_gpus() = placement.gpus();
      replica.set_first_rank(rank);
      replica.set_procs(role.procs());
      rank += role.procs();
    }
  }
}

void Finish(State& state, pb::JobRecord& job, JobState::Value outcome, Reason::Value reason,
            std::string message, int exit_code) {
  state.policy->Dequeue(job.id());
  state.job_deadlines.Clear(job.id());
  Release(state, job);
  SetState(job, outcome, reason, std::move(message));
  job.set_exit_code(exit_code);
  *job.mutable_ended_at() = WallNow(state);
  Announce(state, job, pb::Event::ENDED, job.message());
  if (job.remove_requested()) Delete(state, job);
}

void FinishCancelled(State& state, pb::JobRecord& job) {
  Finish(state, job, JobState::CANCELLED, Reason::CANCELLED, "cancelled", jobspec::kStoppedExitCode);
}

// The first retry is at once; then 1 s, 2 s, 4 s and so on.
Millis BackOff(const pb::JobRecord& job) {
  const uint32_t retries = job.failure().reason() == Reason::NODE_LOST ? job.relocations() : job.restarts();
  return retries <= 1 ? Millis(0) : std::min(kMaxBackOff, Millis(1000 << std::min(retries - 2, 6U)));
}

bool AllNodes(const State& state, const pb::JobRecord& job, bool (*test)(policy::Host::Standing)) {
  return std::ranges::all_of(job.allocation().placements(), [&](const pb::Placement& placement) {
    return test(state.supply.hosts.at(placement.node()).standing);
  });
}

void Requeue(State& state, pb::JobRecord& job) {
  state.job_deadlines.Clear(job.id());
  Release(state, job);
  job.set_reason(Reason::NONE);
  state.policy->Enqueue(job.id(), job.spec());
}

void Retry(State& state, pb::JobRecord& job) {
  if (AllNodes(state, job, [](auto standing) { return standing == policy::Host::Standing::kReady; })) {
    BeginAttempt(state, job);
  } else {
    Requeue(state, job);
  }
}

// Charges the budget that the failure belongs to. False if that is spent.
bool MayRetry(pb::JobRecord& job) {
  const Reason::Value reason = job.failure().reason();
  if (reason == Reason::NODE_LOST && job.relocations() < kMaxRelocations) {
    job.set_relocations(job.relocations() + 1);
    return true;
  }
  if ((reason == Reason::EXIT_CODE || reason == Reason::SIGNAL) &&
      job.restarts() < job.spec().max_restarts()) {
    job.set_restarts(job.restarts() + 1);
    return true;
  }
  return false;
}

void OnFailure(State& state, pb::JobRecord& job) {
  const pb::Failure& failure = job.failure();
  if (!MayRetry(job))
    return Finish(state, job, JobState::FAILED, failure.reason(), failure.message(), failure.exit_code());
  const Millis delay = BackOff(job);
  SetState(job, JobState::PENDING, Reason::BACKOFF,
           Format("restarting{} because {}", delay > Millis(0) ? " in " + FormatDuration(delay) : "",
                  failure.message()));
  Announce(state, job, pb::Event::RESTARTING, job.message());
  if (delay == Millis(0)) return Retry(state, job);
  state.job_deadlines.Set(job.id(), state.now.monotonic + delay);
}

void EndAttempt(State& state, pb::JobRecord& job) {
  state.job_deadlines.Clear(job.id());
  pb::Attempt& attempt = *job.mutable_attempt();
  attempt.set_phase(pb::Attempt::ENDED);
  *attempt.mutable_ended_at() = WallNow(state);
  if (!std::ranges::all_of(attempt.replicas(), &pb::Replica::logs_stored)) attempt.set_logs_incomplete(true);
  if (job.cancel_requested()) {
    attempt.set_reason(Reason::CANCELLED);
    attempt.set_message("cancelled");
    return FinishCancelled(state, job);
  }
  const Verdict verdict = Judge(job.spec(), attempt);
  if (!verdict.failure) {
    attempt.set_message("succeeded");
    job.clear_failure();
    return Finish(state, job, JobState::SUCCEEDED, Reason::NONE, "succeeded", 0);
  }
  *job.mutable_failure() = *verdict.failure;
  attempt.set_reason(verdict.failure->reason());
  attempt.set_message(verdict.failure->message());
  OnFailure(state, job);
}

bool IsLoopback(const pb::Replica& replica) {
  return replica.address().starts_with("127.") || replica.address() == "::1";
}

// Such a gang would hang at its rendezvous, without a word.
void RefuseMixedAddresses(const State& state, pb::Attempt& attempt) {
  if (std::ranges::all_of(attempt.replicas(), IsLoopback)) return;
  for (pb::Replica& replica : *attempt.mutable_replicas()) {
    if (!IsLoopback(replica)) continue;
    replica.set_error(
        Format("its peers cannot reach {}; set `address` in that agent's configuration", replica.address()));
    *replica.mutable_ended_at() = WallNow(state);
  }
}

void StartGang(State& state, pb::JobRecord& job) {
  state.job_deadlines.Clear(job.id());
  pb::Attempt& attempt = *job.mutable_attempt();
  attempt.set_phase(pb::Attempt::STARTED);
  pb::Step& step = *attempt.add_steps();
  for (int position = 0; position < attempt.replicas_size(); ++position) step.add_replicas(position);
  *step.mutable_started_at() = WallNow(state);
  if (!job.has_started_at()) *job.mutable_started_at() = WallNow(state);
  DriveAll(state, job);
}

bool HasRunningProcess(const pb::Replica& replica) {
  return !HasEnded(replica) &&
         std::cmp_less(std::ranges::count_if(replica.processes(), &pb::Process::has_exit_code),
                       replica.procs());
}

void StopGang(State& state, pb::JobRecord& job, const Verdict& verdict) {
  state.job_deadlines.Clear(job.id());
  job.mutable_attempt()->set_phase(pb::Attempt::STOPPING);
  // What processes leave behind, their supervisors clear away unasked.
  if (std::ranges::none_of(job.attempt().replicas(), HasRunningProcess)) return;
  if (job.cancel_requested()) {
    SetState(job, JobState::STOPPING, Reason::CANCELLED, "stopping because it was cancelled");
  } else if (verdict.failure) {
    SetState(job, JobState::STOPPING, verdict.failure->reason(),
             "stopping because " + verdict.failure->message());
  } else {
    SetState(job, JobState::STOPPING, Reason::NONE, "stopping the replicas that the job does not wait for");
  }
  Announce(state, job, pb::Event::STOPPING, job.message());
  DriveAll(state, job);
}

void AdvanceRunning(State& state, pb::JobRecord& job) {
  const pb::Attempt& attempt = job.attempt();
  const auto is_prepared = [](const pb::Replica& replica) {
    return replica.state() == pb::Replica::PREPARED;
  };
  const bool can_start =
      attempt.phase() == pb::Attempt::PREPARING && std::ranges::all_of(attempt.replicas(), is_prepared);
  if (can_start) RefuseMixedAddresses(state, *job.mutable_attempt());
  const auto has_started = [](const pb::Replica& replica) { return !replica.processes().empty(); };
  if (job.state() == JobState::STARTING && std::ranges::all_of(attempt.replicas(), has_started)) {
    SetState(job, JobState::RUNNING, Reason::NONE, "running");
    Announce(state, job, pb::Event::STARTED,
             "started " + Count(jobspec::CountProcesses(job.spec()), "process"));
  }
  const Verdict verdict = Judge(job.spec(), attempt);
  if (job.cancel_requested() || verdict.succeeded || verdict.failure) return StopGang(state, job, verdict);
  if (can_start) StartGang(state, job);
}

void AdvanceStopping(State& state, pb::JobRecord& job) {
  const auto& replicas = job.attempt().replicas();
  if (!std::ranges::all_of(replicas, HasEnded)) return;
  const auto awaits_logs = [](const pb::Replica& r) {
    return !r.logs_stored() && r.state() != pb::Replica::LOST;
  };
  if (std::ranges::none_of(replicas, awaits_logs)) return EndAttempt(state, job);
  if (!state.job_deadlines.Has(job.id()))
    state.job_deadlines.Set(job.id(), state.now.monotonic + state.settings.log_timeout);
}

}  // namespace

bool HasLiveAttempt(const pb::JobRecord& job) {
  return job.has_attempt() && job.attempt().phase() != pb::Attempt::ENDED;
}

void BeginAttempt(State& state, pb::JobRecord& job) {
  pb::Attempt attempt;
  if (job.has_attempt()) {
    attempt.set_number(job.attempt().number() + 1);
    pb::AttemptRecord& past = *state.effects.records.emplace_back().mutable_attempt();
    past.set_job(job.id());
    past.mutable_attempt()->Swap(job.mutable_attempt());
  }
  attempt.set_uid(Format("{:016x}", state.random()));
  attempt.set_phase(pb::Attempt::PREPARING);
  *attempt.mutable_placed_at() = WallNow(state);
  AddReplicas(job, attempt);
  *job.mutable_attempt() = std::move(attempt);
  SetState(job, JobState::STARTING, Reason::NONE, "starting");
  Announce(state, job, pb::Event::PLACED,
           Format("attempt {} placed on {}", job.attempt().number(), NameNodes(job.allocation())));
  state.job_deadlines.Set(job.id(), state.now.monotonic + state.settings.prepare_timeout);
  DriveAll(state, job);
}

void Advance(State& state, pb::JobRecord& job) {
  if (jobspec::IsFinal(job.state())) return;
  if (HasLiveAttempt(job)) {
    if (job.attempt().phase() != pb::Attempt::STOPPING) AdvanceRunning(state, job);
    if (job.attempt().phase() == pb::Attempt::STOPPING) AdvanceStopping(state, job);
  } else if (job.cancel_requested()) {
    FinishCancelled(state, job);
  } else if (!AllNodes(state, job, [](auto standing) { return standing != policy::Host::Standing::kDown; })) {
    Requeue(state, job);
  }
}

void OnDeadline(State& state, pb::JobRecord& job) {
  Touch(state, job);
  if (!HasLiveAttempt(job)) return Retry(state, job);
  if (job.attempt().phase() == pb::Attempt::STOPPING) return EndAttempt(state, job);
  for (pb::Replica& replica : *job.mutable_attempt()->mutable_replicas()) {
    if (replica.state() != pb::Replica::PREPARING) continue;
    replica.set_error("it was not ready after " + FormatDuration(state.settings.prepare_timeout));
    *replica.mutable_ended_at() = WallNow(state);
  }
}

void Resume(State& state, pb::JobRecord& job) {
  if (!job.has_allocation()) return state.policy->Enqueue(job.id(), job.spec());
  Hold(state, job, job.allocation());
  state.jobs_to_advance.insert(job.id());
  if (!HasLiveAttempt(job)) {
    state.job_deadlines.Set(job.id(), state.now.monotonic + BackOff(job));
  } else if (job.attempt().phase() == pb::Attempt::PREPARING) {
    state.job_deadlines.Set(job.id(), state.now.monotonic + state.settings.prepare_timeout);
  }
}

void Delete(State& state, pb::JobRecord& job) {
  job.set_remove_requested(true);
  Announce(state, job, pb::Event::REMOVED, "removed");
}

}  // namespace muster::core
