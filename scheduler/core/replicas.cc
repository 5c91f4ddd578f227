#include "scheduler/core/replicas.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/health.h"
#include "scheduler/core/late_logs.h"
#include "scheduler/core/leftovers.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/saves.h"
#include "scheduler/core/spares.h"
#include "scheduler/core/steps.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using Phase = pb::ReplicaStatus;

// The unfinished job whose newest attempt has this replica on this node.
pb::JobRecord* FindJob(State& state, const Node& node, const pb::ReplicaId& id) {
  const auto found = state.jobs.find(id.job());
  if (found == state.jobs.end() || jobspec::IsFinal(found->second.state())) return nullptr;
  const pb::Attempt& attempt = found->second.attempt();
  if (attempt.uid() != id.attempt_uid() || std::cmp_greater_equal(id.position(), attempt.replicas_size())) {
    return nullptr;
  }
  return attempt.replicas(static_cast<int>(id.position())).node() == node.record.name() ? &found->second
                                                                                        : nullptr;
}

void Lose(const State& state, pb::Replica& replica, const std::string& why) {
  replica.set_state(pb::Replica::LOST);
  replica.set_error(why);
  *replica.mutable_ended_at() = ToTimestamp(state.now.wall_micros);
}

// An attempt that is stopped before its start has no process to lose.
void OnGone(const State& state, pb::Attempt& attempt, pb::Replica& replica, const std::string& why) {
  if (attempt.phase() != pb::Attempt::STOPPING || !attempt.steps().empty()) return Lose(state, replica, why);
  replica.set_state(FinalState(replica));
  replica.set_logs_stored(true);
}

bool IsPlausible(const pb::JobRecord& job, int position, const pb::ReplicaReport& report) {
  const pb::Replica& replica = job.attempt().replicas(position);
  const pb::ReplicaStatus& status = report.status();
  if (status.phase() == Phase::PREPARED)
    return std::cmp_equal(report.ports_size(), CountPorts(job, position));
  if (status.phase() == Phase::RUNNING && job.attempt().steps().empty()) return false;
  return std::cmp_less_equal(status.processes_size(), replica.procs());
}

void OnPrepared(const Node& node, pb::Replica& replica, const pb::ReplicaReport& report) {
  replica.set_state(pb::Replica::PREPARED);
  AddNodeFacts(node, replica);
  replica.set_dir(report.dir());
  replica.set_boot_id(report.boot_id());
  *replica.mutable_ports() = report.ports();
}

// With an error, its supervisor is dead or has been told on the node to stop.
void OnRunning(const State& state, pb::Replica& replica, const pb::ReplicaStatus& status) {
  replica.set_state(pb::Replica::RUNNING);
  if (status.error().empty() || !replica.error().empty()) return;
  replica.set_error(status.error());
  *replica.mutable_ended_at() = ToTimestamp(state.now.wall_micros);
}

void OnEnded(const State& state, pb::Replica& replica, const pb::ReplicaStatus& status) {
  replica.clear_unsaved();
  if (status.node_at_fault() && status.processes().empty()) return Lose(state, replica, status.error());
  if (replica.error().empty()) {
    replica.set_error(status.error());
    replica.set_error_exit_code(status.error_exit_code());
    replica.set_error_output(status.error_output());
    replica.set_unreachable(status.unreachable());
    *replica.mutable_ended_at() = status.ended_at();
  }
  replica.set_state(FinalState(replica));
}

// What became of the attempt lies in the time that a restore lost, so a person must decide on the next.
void HoldForDecision(pb::JobRecord& job, const pb::Replica& replica) {
  job.set_held(true);
  if (HasEnded(replica)) return;
  job.mutable_attempt()->set_stop_reason(pb::Reason::REQUEUED);
  job.mutable_attempt()->set_message("the store was restored, and it may have ended since the backup");
}

void DistrustIfRestored(const State& state, pb::JobRecord& job, const pb::Replica& replica) {
  if (std::max(job.attempt().epoch(), replica.reported_epoch()) < state.cluster.epoch()) {
    HoldForDecision(job, replica);
  }
}

void ApplyReport(State& state, const Node& node, pb::JobRecord& job, int position,
                 const pb::ReplicaReport& report) {
  pb::Attempt& attempt = *job.mutable_attempt();
  pb::Replica& replica = *attempt.mutable_replicas(position);
  const pb::ReplicaStatus& status = report.status();
  if (HasEnded(replica)) return;
  if (!IsPlausible(job, position, report)) return Lose(state, replica, "its node's report makes no sense");
  // Its node has no trace of it.
  if (status.phase() == Phase::GONE && report.dir().empty()) DistrustIfRestored(state, job, replica);
  replica.set_reported_epoch(state.cluster.epoch());
  const bool stopped_unasked = attempt.phase() != pb::Attempt::STOPPING && status.error().empty() &&
                               !status.has_timed_out_at() && !status.has_halt() &&
                               (std::ranges::any_of(status.processes(), &pb::Process::prompted) ||
                                (status.phase() == Phase::ENDED && status.processes().empty()));
  if (stopped_unasked) HoldForDecision(job, replica);
  if (!status.processes().empty()) *replica.mutable_processes() = status.processes();
  if (status.has_timed_out_at()) *replica.mutable_timed_out_at() = status.timed_out_at();
  if (status.has_halt()) *replica.mutable_halt() = status.halt();
  replica.set_takes_time_limit(status.takes_time_limit());
  if (status.has_usage()) *replica.mutable_usage() = status.usage();
  if (ToMicros(status.checkpointed_at()) > ToMicros(attempt.checkpointed_at()))
    *attempt.mutable_checkpointed_at() = status.checkpointed_at();
  NoteFiles(job, replica, report);
  replica.set_busy(status.busy());
  replica.set_in_place(status.in_place());
  if (status.has_profiles()) NoteProfiles(state, job, status.profiles());
  replica.set_load_ms(std::max(replica.load_ms(), status.load_ms()));
  if (status.save_ms() > 0) replica.set_save_ms(status.save_ms());
  OnProgress(state, job, replica, status.progress());
  if (status.phase() == Phase::PREPARED && replica.state() == pb::Replica::PREPARING) {
    OnPrepared(node, replica, report);
  }
  if (status.phase() == Phase::RUNNING) OnRunning(state, replica, status);
  if (status.phase() == Phase::ENDED) OnEnded(state, replica, status);
  if (status.phase() == Phase::GONE) OnGone(state, attempt, replica, status.error());
}

void OnMissing(State& state, pb::JobRecord& job, pb::Replica& replica, const pb::Hello& hello) {
  pb::Attempt& attempt = *job.mutable_attempt();
  MarkChanged(state, job);
  if (!replica.logs_stored()) DistrustIfRestored(state, job, replica);
  if (!HasEnded(replica) && attempt.phase() == pb::Attempt::PREPARING) {
    return replica.set_state(pb::Replica::PREPARING);
  }
  if (!HasEnded(replica)) {
    OnGone(state, attempt, replica,
           replica.boot_id() == hello.boot_id() ? "its node no longer has it" : "its node rebooted");
  }
  // Nothing more will come.
  if (!replica.logs_stored()) attempt.set_logs_incomplete(true);
  replica.set_logs_stored(true);
}

// It finished its work while it was out of reach, and no new attempt has begun: that need not run again.
// False while its last output is still to come, until when it stays a leftover.
bool AcceptLateSuccess(State& state, pb::JobRecord& job, pb::Replica& replica,
                       const pb::ReplicaReport& report) {
  if (replica.state() != pb::Replica::LOST || report.status().phase() != Phase::ENDED) return true;
  pb::Replica ended = replica;
  ended.clear_error();
  ended.clear_unsaved();
  *ended.mutable_processes() = report.status().processes();
  *ended.mutable_ended_at() = report.status().ended_at();
  ended.set_state(FinalState(ended));
  ended.set_logs_stored(!report.logs_incomplete());
  if (ended.state() != pb::Replica::SUCCEEDED) return true;
  if (!report.logs_stored()) return false;
  replica = ended;
  NoteFiles(job, replica, report);
  replica.clear_unsaved();
  SettleFiles(state, job);
  job.mutable_attempt()->set_logs_incomplete(
      !std::ranges::all_of(job.attempt().replicas(), &pb::Replica::logs_stored));
  MarkChanged(state, job);
  return true;
}

template <typename Visit>
void ForEachReplicaOn(State& state, const Node& node, Visit visit) {
  // A visit may take the job off the node.
  for (const uint64_t id : std::set(node.jobs)) {
    pb::JobRecord& job = state.jobs.at(id);
    for (int position = 0; HasLiveAttempt(job) && position < job.attempt().replicas_size(); ++position) {
      pb::Replica& replica = *job.mutable_attempt()->mutable_replicas(position);
      if (job.allocation().placements(position).node() == node.record.name()) visit(job, position, replica);
    }
  }
}

}  // namespace

void OnReport(State& state, Node& node, const pb::ReplicaReport& report) {
  if (TakeLateReport(state, report)) return;
  pb::JobRecord* job = FindJob(state, node, report.id());
  if (job == nullptr) return OnUnwanted(state, node, report);
  const int position = static_cast<int>(report.id().position());
  pb::Replica& replica = *job->mutable_attempt()->mutable_replicas(position);
  if (report.status().phase() == Phase::ENDED && report.status().parked()) replica.set_parked(true);
  if (!HasLiveAttempt(*job) || IsGivenUp(*job, position)) {
    if (!HasLiveAttempt(*job) && !AcceptLateSuccess(state, *job, replica, report)) return;
    return OnUnwanted(state, node, report);
  }
  if (!HasEnded(replica)) OnScriptFailure(state, node, report.status().script_failure());
  ApplyReport(state, node, *job, position, report);
  OnStepReports(state, *job, position, report.status());
  MarkChanged(state, *job);
  if (!HasEnded(replica)) return;
  if (report.status().phase() < Phase::ENDED) {
    LeaveBehind(state, *job, position, pb::Leftover::STALE);
    return OnUnwanted(state, node, report);
  }
  if (report.checks_gpus()) state.gpu_checks.emplace(job->id(), position);
  if (!report.checks_gpus()) state.gpu_checks.erase({job->id(), position});
  if (report.logs_stored()) replica.set_logs_stored(true);
  if (report.logs_incomplete()) job->mutable_attempt()->set_logs_incomplete(true);
  SendNextOrder(state, *job, position);
}

void Reconcile(State& state, Node& node, const pb::Hello& hello) {
  std::set<std::pair<std::string, uint32_t>> present;
  for (const pb::ReplicaReport& report : hello.replicas()) {
    present.emplace(report.id().attempt_uid(), report.id().position());
    OnReport(state, node, report);
  }
  DropLeftovers(state, node, [&](const pb::Leftover& left) {
    return !present.contains({left.id().attempt_uid(), left.id().position()});
  });
  ForEachReplicaOn(state, node, [&](pb::JobRecord& job, int position, pb::Replica& replica) {
    if (!present.contains({job.attempt().uid(), position})) OnMissing(state, job, replica, hello);
    if (HasEnded(replica)) return;
    // The node may only now hear what it should have done long ago.
    SetAttemptDeadline(state, job);
    SendNextOrder(state, job, position);
    SendTimeLimit(state, job, position);
    if (job.attempt().last_step() > 0) SendStepOrders(state, job, position);
    for (int index = 0; index < job.attempt().signals_size(); ++index) {
      DeliverSignal(state, job, position, index);
    }
  });
}

void LoseReplicas(State& state, const Node& node, const std::string& why, Millis silence) {
  ForEachReplicaOn(state, node, [&](pb::JobRecord& job, int position, pb::Replica& replica) {
    if (HasEnded(replica)) return;
    MarkChanged(state, job);
    DistrustIfRestored(state, job, replica);
    OnGone(state, *job.mutable_attempt(), replica, why);
    if (job.attempt().phase() == pb::Attempt::STARTED && !job.attempt().has_failed_at() &&
        OutcomeOf(job.spec(), job.attempt()).failure)
      *job.mutable_attempt()->mutable_failed_at() =
          ToTimestamp(state.now.wall_micros - 1000 * silence.count());
    LeaveBehind(state, job, position, pb::Leftover::STALE);
  });
}

}  // namespace muster::core
