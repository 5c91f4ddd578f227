#include "scheduler/core/late_logs.h"

#include <algorithm>

#include "common/base/format.h"
#include "scheduler/core/retries.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

// The last lines tell why a rank has failed, and usually come within this time.
constexpr Millis kWaitBeforeRestart{500};

bool IsToCome(const pb::Replica& replica) {
  return !replica.logs_stored() && replica.state() < pb::Replica::LOST;
}

// Null if no attempt of the job has ended before its logs.
pb::Attempt* LateAttempt(pb::JobRecord& job) {
  if (job.has_late_attempt()) return job.mutable_late_attempt();
  const bool is_late = job.attempt().awaits_logs() && job.attempt().phase() == pb::Attempt::ENDED;
  return is_late ? job.mutable_attempt() : nullptr;
}

bool WillRestart(const State& state, const pb::JobRecord& job) {
  const pb::Attempt& attempt = job.attempt();
  const Verdict verdict = OutcomeOf(job.spec(), attempt);
  if (job.cancel_requested() || verdict.succeeded) return false;
  if (attempt.stop_reason() != pb::Reason::NONE)
    return attempt.stop_reason() == pb::Reason::EVICTED || attempt.stop_reason() == pb::Reason::RESIZED;
  if (!verdict.failure) return false;
  pb::JobRecord trial = job;
  *trial.mutable_failure() = *verdict.failure;
  return MayRetry(state, trial, job.failure());
}

}  // namespace

bool WaitsForLogs(State& state, const pb::JobRecord& job) {
  const pb::Attempt& attempt = job.attempt();
  bool lacks_some = false;
  bool checks_gpus = false;
  for (int position = 0; position < attempt.replicas_size(); ++position) {
    if (attempt.replicas(position).logs_stored() || IsGivenUp(job, position)) continue;
    lacks_some = true;
    checks_gpus |= state.gpu_checks.contains({job.id(), position});
  }
  if (attempt.awaits_logs() || (!lacks_some && !job.has_late_attempt())) return false;
  if (!state.log_deadlines.Has(job.id()))
    state.log_deadlines.Set(job.id(), state.now.monotonic + state.settings.log_timeout);
  if (job.has_late_attempt()) return true;
  // The verdict needs the outcome of that check.
  if (checks_gpus || !WillRestart(state, job)) {
    state.late_log_deadlines.Clear(job.id());
  } else if (!state.late_log_deadlines.Has(job.id())) {
    state.late_log_deadlines.Set(job.id(), state.now.monotonic + kWaitBeforeRestart);
  }
  return true;
}

void SettleLogs(State& state, pb::JobRecord& job) {
  GiveUpLateLogs(state, job);
  state.late_log_deadlines.Clear(job.id());
  state.gpu_checks.erase(state.gpu_checks.lower_bound({job.id(), 0}),
                         state.gpu_checks.lower_bound({job.id() + 1, 0}));
  pb::Attempt& attempt = *job.mutable_attempt();
  if (attempt.steps().empty() || std::ranges::none_of(attempt.replicas(), IsToCome))
    attempt.clear_awaits_logs();
  if (attempt.awaits_logs()) {
    attempt.set_lacks_logs(attempt.logs_incomplete());
    state.late_log_deadlines.Set(job.id(), state.now.monotonic + state.settings.log_timeout);
  }
  if (!attempt.steps().empty() && !std::ranges::all_of(attempt.replicas(), &pb::Replica::logs_stored))
    attempt.set_logs_incomplete(true);
}

void OnLateLogDeadline(State& state, pb::JobRecord& job) {
  if (LateAttempt(job) != nullptr) return GiveUpLateLogs(state, job);
  job.mutable_attempt()->set_awaits_logs(true);
  MarkChanged(state, job);
}

bool TakeLateReport(State& state, const pb::ReplicaReport& report) {
  pb::JobRecord* job = FindUnfinished(state, report.id().job());
  pb::Attempt* late = job == nullptr ? nullptr : LateAttempt(*job);
  if (late == nullptr || late->uid() != report.id().attempt_uid() ||
      std::cmp_greater_equal(report.id().position(), late->replicas_size()))
    return false;
  pb::Replica& replica = *late->mutable_replicas(static_cast<int>(report.id().position()));
  if (!IsToCome(replica)) return false;
  if (!report.logs_stored()) return true;
  replica.set_logs_stored(true);
  if (report.logs_incomplete()) late->set_lacks_logs(true);
  MarkChanged(state, *job);
  if (std::ranges::none_of(late->replicas(), IsToCome)) GiveUpLateLogs(state, *job);
  return false;
}

void GiveUpLateLogs(State& state, pb::JobRecord& job) {
  pb::Attempt* late = LateAttempt(job);
  if (late == nullptr) return;
  state.late_log_deadlines.Clear(job.id());
  const bool is_whole =
      !late->lacks_logs() && std::ranges::all_of(late->replicas(), &pb::Replica::logs_stored);
  late->set_logs_incomplete(!is_whole);
  late->clear_awaits_logs();
  late->clear_lacks_logs();
  // This also wakes those who follow that log.
  EmitEvent(state, job, pb::Event::NOTICE,
            Format("{} of attempt {}'s log has arrived", is_whole ? "the rest" : "not all", late->number()));
  MarkChanged(state, job);
  if (!job.has_late_attempt()) return;
  pb::AttemptRecord& past = *state.effects.records.emplace_back().mutable_attempt();
  past.set_job(job.id());
  past.mutable_attempt()->Swap(late);
  job.clear_late_attempt();
}

}  // namespace muster::core
