#include "scheduler/core/jobs.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/arrays.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/elastic.h"
#include "scheduler/core/goodput.h"
#include "scheduler/core/health.h"
#include "scheduler/core/late_logs.h"
#include "scheduler/core/leftovers.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/retries.h"
#include "scheduler/core/saves.h"
#include "scheduler/core/spares.h"
#include "scheduler/core/steps.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/users.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using pb::JobState;
using pb::Reason;
namespace element = jobspec::element;

void Finish(State& state, pb::JobRecord& job, JobState::Value outcome, Reason::Value reason,
            std::string message, int exit_code) {
  Withdraw(state, job);
  GiveUpLateLogs(state, job);
  SetState(job, outcome, reason, std::move(message));
  job.set_exit_code(exit_code);
  *job.mutable_ended_at() = ToTimestamp(state.now.wall_micros);
  job.set_ended_uptime_ms(state.UptimeAt(state.now.monotonic).count());
  if (const std::optional<PastRun> run = PastRunOf(job)) state.policy.Learn(run->kind, run->run_time);
  EmitEvent(state, job, pb::Event::ENDED, job.message());
  state.alarms.Clear(job.id());
  IgnoreConditions(state, job);
  const char failure = outcome == JobState::FAILED ? element::kFailed : element::kCancelled;
  SetElementState(state, job, outcome == JobState::SUCCEEDED ? element::kSucceeded : failure);
  InformDependents(state, job);
  if (job.remove_requested()) Delete(state, job);
}

void ScheduleRestart(State& state, pb::JobRecord& job) {
  const Millis delay = BackOff(job);
  const std::string when = delay > Millis(0) ? " in " + FormatDuration(delay) : "";
  SetState(job, JobState::PENDING, Reason::BACKOFF,
           Format("restarting{} because {}", when, job.attempt().message()));
  EmitEvent(state, job, pb::Event::RESTARTING, job.message());
  if (delay > Millis(0)) state.job_deadlines.Set(job.id(), state.now.monotonic + delay);
}

void SetOutcome(pb::Attempt& attempt, Reason::Value reason, const std::string& message) {
  attempt.set_reason(reason);
  attempt.set_message(message);
}

void Succeed(State& state, pb::JobRecord& job) {
  SetOutcome(*job.mutable_attempt(), Reason::NONE, "succeeded");
  job.clear_failure();
  DropFallback(job);
  Finish(state, job, JobState::SUCCEEDED, Reason::NONE, "succeeded", 0);
}

void GiveWay(State& state, pb::JobRecord& job) {
  // Interactive allocations are not requeued after preemption: their user will have moved on.
  if (job.spec().slurm().no_requeue() || job.spec().alloc())
    return Finish(state, job, JobState::FAILED, Reason::PREEMPTED, job.attempt().message(),
                  jobspec::kStoppedExitCode);
  SetState(job, JobState::PENDING, Reason::PREEMPTED, "requeued because " + job.attempt().message());
  EmitEvent(state, job, pb::Event::RESTARTING, job.message());
}

// A cancellation is left to the caller.
void Conclude(State& state, pb::JobRecord& job, const diagnosis::Tails& tails) {
  pb::Attempt& attempt = *job.mutable_attempt();
  if (job.cancel_requested()) return SetOutcome(attempt, CancelReason(job), CancelText(job));
  attempt.set_reason(attempt.stop_reason());
  if (attempt.stop_reason() == Reason::REQUEUED) return StartOver(state, job);
  const Verdict verdict = OutcomeOf(job.spec(), attempt);
  if (verdict.succeeded) return Succeed(state, job);
  if (attempt.stop_reason() == Reason::PREEMPTED) return GiveWay(state, job);
  if (attempt.stop_reason() != Reason::NONE || !verdict.failure) return ScheduleRestart(state, job);
  const pb::Failure previous = std::exchange(
      *job.mutable_failure(),
      diagnosis::FindCause(*verdict.failure, job.spec(), attempt, tails, state.settings.signatures));
  const pb::Failure& failure = job.failure();
  BlameNode(state, job, previous);
  SetOutcome(attempt, failure.reason(), failure.message());
  if (FallBackToEarlierSave(state, job, previous) || MayRetry(state, job, previous))
    return ScheduleRestart(state, job);
  Finish(state, job, JobState::FAILED, failure.reason(), failure.message(), failure.exit_code());
}

// Has the nodes clear away what they keep of the last attempt, except where the job still has a placement.
void Unpark(State& state, pb::JobRecord& job) {
  if (std::ranges::none_of(job.attempt().replicas(), &pb::Replica::parked)) return;
  for (pb::Replica& replica : *job.mutable_attempt()->mutable_replicas()) {
    const auto node = state.nodes.find(replica.node());
    if (replica.parked() && node != state.nodes.end() && !node->second.jobs.contains(job.id()))
      SendUnpark(state, job.id(), replica.node());
    replica.clear_parked();
  }
  state.changed_jobs.insert(job.id());
}

void TakeBackSpares(State& state, pb::JobRecord& job) {
  if (const std::vector<uint64_t> borrowers = BorrowersInTheWay(state, job); !borrowers.empty())
    Preempt(state, job, borrowers);
}

// Keeps the nodes that are well and replaces the others, if that can be done at once. To keep some while
// waiting for more could deadlock with another gang.
void Relaunch(State& state, pb::JobRecord& job) {
  for (int position = 0; position < job.allocation().placements_size(); ++position) {
    const pb::Placement& placement = job.allocation().placements(position);
    const auto host = state.supply.hosts.find(placement.node());
    if (host == state.supply.hosts.end()) continue;
    // A node that has just been blamed is taken again only if there is no other.
    if (!IsWell(host->second, placement) || (host->second.suspect && IsBlamed(job, placement.node())))
      Vacate(state, job, position);
  }
  UseSpares(state, job);
  std::optional<pb::Allocation> whole =
      state.policy.Refill(job.user(), job.spec(), job.allocation(), state.supply, WallTime(state));
  const auto is_cut_off = [&](const pb::Placement& placement) {
    return job.failure().fault() == pb::Fault::NETWORK && job.failure().link_ends().empty() &&
           IsBlamed(job, placement.node());
  };
  if (!whole || std::ranges::any_of(whole->placements(), is_cut_off)) {
    if (auto smaller = Shrink(state, job)) whole = std::move(smaller);
  }
  // Borrowers leave within their grace, so this wait cannot deadlock.
  if (!whole && CouldUseLentSpares(job)) return TakeBackSpares(state, job);
  if (!whole) {
    Withdraw(state, job);
    return JoinQueue(state, job);
  }
  Deallocate(state, job);
  Allocate(state, job, std::move(*whole));
  Grow(state, job);
  Unpark(state, job);
  BeginAttempt(state, job);
}

void KeepWaiting(State& state, pb::JobRecord& job, Reason::Value reason, std::string message) {
  Withdraw(state, job);
  if (job.reason() == reason) return;
  SetState(job, JobState::PENDING, reason, std::move(message));
  EmitEvent(state, job, pb::Event::WAITING, job.message());
}

void FinishCancelled(State& state, pb::JobRecord& job) {
  JobState::Value outcome = JobState::CANCELLED;
  if (job.has_release_code()) outcome = job.release_code() == 0 ? JobState::SUCCEEDED : JobState::FAILED;
  Finish(state, job, outcome, CancelReason(job), CancelText(job),
         job.has_release_code() ? job.release_code() : jobspec::kStoppedExitCode);
}

void FinishArray(State& state, pb::JobRecord& array) {
  const size_t size = array.elements().size();
  const size_t failed = std::ranges::count(array.elements(), element::kFailed);
  const size_t succeeded = std::ranges::count(array.elements(), element::kSucceeded);
  if (array.cancel_requested()) return FinishCancelled(state, array);
  if (succeeded == size) return Finish(state, array, JobState::SUCCEEDED, Reason::NONE, "succeeded", 0);
  if (failed > 0) {
    return Finish(state, array, JobState::FAILED, Reason::EXIT_CODE,
                  Format("{} of {} failed", failed, Count(size, "element")), array.highest_exit_code());
  }
  Finish(state, array, JobState::CANCELLED, Reason::CANCELLED,
         Format("{} of {} cancelled", size - succeeded, Count(size, "element")), jobspec::kStoppedExitCode);
}

// It is pending for as long as one of its elements is.
void AdvanceArray(State& state, pb::JobRecord& array) {
  const auto has = [&](std::string_view bytes) { return FindElement(array, bytes) != std::string::npos; };
  NextElement turn;
  if (array.cancel_requested()) CancelElements(state, array, true);
  if (has(element::kPending)) turn = FindNextElement(state, array);
  if (turn.reason == Reason::DEPENDENCY_FAILED && array.spec().cancel_if_dependency_fails())
    CancelElements(state, array, false);
  if (!has(element::kUnfinished)) return FinishArray(state, array);
  if (array.cancel_requested() || !has(element::kPending)) {
    Withdraw(state, array);
    const JobState::Value now = array.cancel_requested() ? JobState::STOPPING : JobState::RUNNING;
    if (array.state() == now) return;
    SetState(array, now, array.cancel_requested() ? Reason::CANCELLED : Reason::NONE,
             array.cancel_requested() ? "stopping because it was cancelled" : "running");
    EmitEvent(state, array, array.cancel_requested() ? pb::Event::STOPPING : pb::Event::STARTED,
              array.cancel_requested() ? array.message() : "its last element has been placed");
    return InformDependents(state, array);
  }
  if (array.state() != JobState::PENDING) {
    SetState(array, JobState::PENDING, Reason::NONE, "queued");
    state.changed_jobs.insert(array.id());
  }
  if (const std::string why = WhyUserMayNotRun(state, array); !why.empty())
    return KeepWaiting(state, array, Reason::HELD, "held because " + why);
  if (turn.reason != Reason::NONE) return KeepWaiting(state, array, turn.reason, turn.message);
  JoinQueue(state, array);
}

void Queue(State& state, pb::JobRecord& job) {
  if (ElementState(state, job) != element::kActive) {
    SetElementState(state, job, element::kWaiting);
    return KeepWaiting(state, job, Reason::PRIORITY, Format("waiting for its turn in array {}", job.array()));
  }
  const Dependencies dependencies(state, job);
  const Reason::Value reason = dependencies.At(0);
  if (reason == Reason::NONE) return JoinQueue(state, job);
  if (reason != Reason::DEPENDENCY_FAILED || !job.spec().cancel_if_dependency_fails()) {
    return KeepWaiting(state, job, reason, dependencies.Explain(reason));
  }
  job.set_cancel_reason(reason);
  FinishCancelled(state, job);
}

void AdvanceWaiting(State& state, pb::JobRecord& job) {
  if (jobspec::IsFinal(job.state())) return;
  if (IsArray(job)) return AdvanceArray(state, job);
  if (job.preemptor() != 0) Withdraw(state, job);
  if (job.cancel_requested()) {
    FinishCancelled(state, job);
  } else if (job.failure().reason() == Reason::NODE_LOST && OutcomeOf(job.spec(), job.attempt()).succeeded) {
    Succeed(state, job);
  } else if (job.held()) {
    const bool has_cause = job.attempt().reason() == Reason::REQUEUED;
    SetElementState(state, job, element::kHeld);
    KeepWaiting(state, job, Reason::HELD,
                Format("held until `muster release {}`{}", LabelOf(job),
                       has_cause ? ": " + job.attempt().message() : ""));
  } else if (const std::string why = WhyUserMayNotRun(state, job); !why.empty()) {
    KeepWaiting(state, job, Reason::HELD, "held because " + why);
  } else if (const auto node = NodeThatMayStillRun(state, job)) {
    KeepWaiting(state, job, Reason::NODE_LOST,
                Format("waiting until its old processes on {} are known to be gone", *node));
  } else if (!job.has_allocation()) {
    Queue(state, job);
  } else if (!state.job_deadlines.Has(job.id())) {
    Relaunch(state, job);
  }
}

// The last lines that have arrived of a late log say nothing of its process's end.
diagnosis::Tails OfWholeLogs(const pb::Attempt& attempt, diagnosis::Tails tails) {
  for (const pb::Replica& replica : attempt.replicas()) {
    if (attempt.awaits_logs() && !replica.logs_stored())
      tails.erase(tails.lower_bound(replica.first_rank()),
                  tails.lower_bound(replica.first_rank() + replica.procs()));
  }
  return tails;
}

// If they do not come, the attempt ends at its deadline for logs.
bool AwaitsLogTails(State& state, const pb::JobRecord& job) {
  if (!state.settings.reads_logs || job.cancel_requested() || job.attempt().stop_reason() != Reason::NONE ||
      !OutcomeOf(job.spec(), job.attempt()).failure)
    return false;
  if (!state.awaiting_tails.insert(job.id()).second) return true;
  state.effects.awaiting_tails.push_back(job.id());
  state.log_deadlines.Set(job.id(), state.now.monotonic + state.settings.log_timeout);
  return true;
}

}  // namespace

void Advance(State& state, pb::JobRecord& job) {
  if (const std::string why = WhyUserMayNotRun(state, job); !why.empty()) Displace(state, job, why);
  if (!HasLiveAttempt(job)) {
    AdvanceWaiting(state, job);
  } else if (AdvanceAttempt(state, job) && !AwaitsLogTails(state, job)) {
    EndAttempt(state, job);
  }
  PlanGrowth(state, job);
  AdvanceSpares(state, job);
  // So that they are gone when the job moves at its next save.
  if (job.state() == JobState::RUNNING && !job.lent().placements().empty()) TakeBackSpares(state, job);
  if (job.has_allocation()) ReportRunning(state, job);
}

void OnDeadline(State& state, pb::JobRecord& job) {
  MarkChanged(state, job);
  if (HasLiveAttempt(job)) OnAttemptDeadline(state, job);
}

void OnAlarm(State& state, pb::JobRecord& job) {
  state.jobs_to_advance.insert(job.id());
  if (!IsIdle(job)) return;
  job.set_cancel_requested(true);
  job.set_cancel_reason(Reason::IDLE);
  MarkChanged(state, job);
}

void EndAttempt(State& state, pb::JobRecord& job, const diagnosis::Tails& tails) {
  state.awaiting_tails.erase(job.id());
  state.growth_checks.Clear(job.id());
  state.log_deadlines.Clear(job.id());
  state.quiet_until.Clear(job.id());
  state.changed_jobs.insert(job.id());
  SettleLogs(state, job);
  pb::Attempt& attempt = *job.mutable_attempt();
  attempt.set_phase(pb::Attempt::ENDED);
  job.clear_builds();
  *attempt.mutable_ended_at() = ToTimestamp(state.now.wall_micros);
  state.alarms.Clear(job.id());
  AdvanceSteps(state, job);
  SettleFiles(state, job);
  SettleGoodput(state, job);
  Conclude(state, job, OfWholeLogs(attempt, tails));
  AdvanceWaiting(state, job);
}

void LoadFromSnapshot(State& state, pb::JobRecord& job) {
  state.jobs_to_advance.insert(job.id());
  WatchConditions(state, job);
  if (job.has_late_attempt() || (job.attempt().awaits_logs() && !HasLiveAttempt(job)))
    state.late_log_deadlines.Set(job.id(), state.now.monotonic + state.settings.log_timeout);
  if (!job.has_allocation()) return;
  if (!job.has_held_since()) *job.mutable_held_since() = job.attempt().placed_at();
  TakeAllocation(state, job);
  LoadSpares(state, job);
  if (HasLiveAttempt(job)) return SetAttemptDeadline(state, job);
  state.job_deadlines.Set(job.id(), state.now.monotonic + BackOff(job));
}

// One that is stopping already keeps its own outcome, and its restart avoids the node.
void Evict(State& state, pb::JobRecord& job, const std::string& node, const std::string& why) {
  if (!HasLiveAttempt(job) || job.attempt().phase() == pb::Attempt::STOPPING ||
      job.attempt().stop_reason() != Reason::NONE) {
    return;
  }
  const auto is_there = [&](const pb::Replica& replica) {
    return replica.node() == node && !HasEnded(replica);
  };
  if (std::ranges::none_of(job.attempt().replicas(), is_there) ||
      OutcomeOf(job.spec(), job.attempt()).failure) {
    return;
  }
  job.mutable_attempt()->set_stop_reason(Reason::EVICTED);
  job.mutable_attempt()->set_message(why);
  MarkChanged(state, job);
}

// One that is stopping already keeps its own outcome.
void Displace(State& state, pb::JobRecord& job, const std::string& why) {
  if (!HasLiveAttempt(job) || job.attempt().phase() == pb::Attempt::STOPPING ||
      job.attempt().stop_reason() != Reason::NONE) {
    return;
  }
  job.mutable_attempt()->set_stop_reason(Reason::PREEMPTED);
  job.mutable_attempt()->set_message(why);
  MarkChanged(state, job);
}

void Preempt(State& state, pb::JobRecord& job, const std::vector<uint64_t>& victims) {
  constexpr size_t kNamed = 8;
  std::vector<std::string> labels;
  for (const uint64_t id : victims) {
    pb::JobRecord& victim = state.jobs.at(id);
    labels.push_back(LabelOf(victim));
    victim.set_preemptor(job.id());
    MarkChanged(state, victim);
    Displace(state, victim, Format("it was preempted by job {}", LabelOf(job)));
  }
  EmitEvent(state, job, pb::Event::PREEMPTING,
            labels.size() > kNamed
                ? "preempting " + Count(labels.size(), "job")
                : Format("preempting job{} {}", labels.size() > 1 ? "s" : "", Join(labels, ", ")));
}

void Withdraw(State& state, pb::JobRecord& job) {
  LeaveQueue(state, job);
  state.job_deadlines.Clear(job.id());
  DropSpares(state, job);
  Deallocate(state, job);
  Unpark(state, job);
}

void StartOver(State& state, pb::JobRecord& job) {
  InformRemainingDependents(state, job.id());
  Withdraw(state, job);
  job.clear_restarts();
  job.clear_relocations();
  job.clear_cancel_requested();
  job.clear_cancel_reason();
  job.clear_release_code();
  job.clear_failure();
  job.clear_exit_code();
  job.clear_started_at();
  job.clear_ended_at();
  SetState(job, JobState::PENDING, Reason::NONE, "requeued");
  // Its array must not start it before it is known to be free to.
  SetElementState(state, job, element::kHeld);
  EmitEvent(state, job, pb::Event::RESTARTING, job.message());
}

void Delete(State& state, pb::JobRecord& job) {
  InformRemainingDependents(state, job.id());
  job.set_remove_requested(true);
  EmitEvent(state, job, pb::Event::REMOVED, "removed");
}

}  // namespace muster::core
