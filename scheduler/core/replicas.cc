#include "scheduler/core/replicas.h"

#include <algorithm>

#include "common/timestamps.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using Phase = pb::ReplicaStatus;

// The job whose live attempt has this replica on this node, and has not given it up.
pb::JobRecord* FindOwner(State& state, const Node& node, const pb::ReplicaId& id) {
  const auto found = state.jobs.find(id.job());
  if (found == state.jobs.end() || !HasLiveAttempt(found->second)) return nullptr;
  const pb::Attempt& attempt = found->second.attempt();
  if (attempt.uid() != id.attempt_uid() || std::cmp_greater_equal(id.position(), attempt.replicas_size()))
    return nullptr;
  const pb::Replica& replica = attempt.replicas(static_cast<int>(id.position()));
  return replica.node() == node.record.name() && replica.state() != pb::Replica::LOST ? &found->second
                                                                                      : nullptr;
}

void OnStray(State& state, Node& node, const pb::ReplicaReport& report) {
  const std::pair key(report.id().attempt_uid(), report.id().position());
  pb::SchedulerMessage message;
  if (report.status().phase() >= Phase::ENDED) {
    *message.mutable_forget()->mutable_id() = report.id();
    if (node.strays.erase(key) != 0) Recount(state, node);
  } else {
    if (!node.strays.insert(key).second) return;
    *message.mutable_stop()->mutable_id() = report.id();
    Recount(state, node);
  }
  Send(state, node.record.name(), std::move(message));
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
  const jobspec::Runtime& runtime = jobspec::FindRuntime(jobspec::RoleOf(job.spec(), replica).runtime());
  const uint32_t ports = runtime.ports({job.id(), job.spec(), job.attempt(), position});
  if (status.phase() == Phase::PREPARED) return std::cmp_equal(report.ports_size(), ports);
  if (status.phase() == Phase::RUNNING && job.attempt().steps().empty()) return false;
  return std::cmp_less_equal(status.processes_size(), replica.procs());
}

void OnPrepared(const Node& node, pb::Replica& replica, const pb::ReplicaReport& report) {
  replica.set_state(pb::Replica::PREPARED);
  replica.set_address(node.record.inventory().address());
  replica.set_interface(node.record.inventory().interface());
  replica.set_dir(report.dir());
  replica.set_boot_id(report.boot_id());
  *replica.mutable_ports() = report.ports();
}

void OnEnded(const State& state, const pb::Attempt& attempt, pb::Replica& replica,
             const pb::ReplicaStatus& status) {
  if (replica.error().empty()) {
    replica.set_error(status.error());
    replica.set_error_exit_code(status.error_exit_code());
    *replica.mutable_ended_at() = status.ended_at();
  }
  replica.set_state(FinalState(replica));
  // Neither the scheduler nor the time limit asked for that: somebody signalled its supervisor.
  if (replica.state() == pb::Replica::STOPPED && attempt.phase() != pb::Attempt::STOPPING &&
      !replica.has_timed_out_at()) {
    Lose(state, replica, "it was stopped on its node");
  }
}

void Absorb(State& state, const Node& node, pb::JobRecord& job, int position,
            const pb::ReplicaReport& report) {
  pb::Attempt& attempt = *job.mutable_attempt();
  pb::Replica& replica = *attempt.mutable_replicas(position);
  const pb::ReplicaStatus& status = report.status();
  if (HasEnded(replica)) return;
  if (!IsPlausible(job, position, report)) return Lose(state, replica, "its node's report makes no sense");
  if (!status.processes().empty()) *replica.mutable_processes() = status.processes();
  if (status.has_timed_out_at()) *replica.mutable_timed_out_at() = status.timed_out_at();
  if (status.phase() == Phase::PREPARED && replica.state() == pb::Replica::PREPARING)
    OnPrepared(node, replica, report);
  if (status.phase() == Phase::RUNNING) replica.set_state(pb::Replica::RUNNING);
  if (status.phase() == Phase::ENDED) OnEnded(state, attempt, replica, status);
  if (status.phase() == Phase::GONE) OnGone(state, attempt, replica, status.error());
}

void OnMissing(State& state, pb::JobRecord& job, pb::Replica& replica, const pb::Hello& hello) {
  pb::Attempt& attempt = *job.mutable_attempt();
  Touch(state, job);
  if (HasEnded(replica)) {
    // Nothing more will come.
    if (!replica.logs_stored()) attempt.set_logs_incomplete(true);
    replica.set_logs_stored(true);
  } else if (attempt.phase() == pb::Attempt::PREPARING) {
    replica.set_state(pb::Replica::PREPARING);
  } else {
    OnGone(state, attempt, replica,
           replica.boot_id() == hello.boot_id() ? "its node no longer has it" : "its node rebooted");
  }
}

template <typename Visit>
void ForEachReplicaOn(State& state, const Node& node, Visit visit) {
  for (const uint64_t id : node.jobs) {
    pb::JobRecord& job = state.jobs.at(id);
    for (int position = 0; HasLiveAttempt(job) && position < job.attempt().replicas_size(); ++position) {
      pb::Replica& replica = *job.mutable_attempt()->mutable_replicas(position);
      if (replica.node() == node.record.name() && replica.state() != pb::Replica::LOST)
        visit(job, position, replica);
    }
  }
}

}  // namespace

void OnReport(State& state, Node& node, const pb::ReplicaReport& report) {
  pb::JobRecord* job = FindOwner(state, node, report.id());
  if (job == nullptr) return OnStray(state, node, report);
  const int position = static_cast<int>(report.id().position());
  Absorb(state, node, *job, position, report);
  Touch(state, *job);
  pb::Replica& replica = *job->mutable_attempt()->mutable_replicas(position);
  if (replica.state() == pb::Replica::LOST) return OnStray(state, node, report);
  if (!HasEnded(replica)) return;
  if (report.logs_stored()) replica.set_logs_stored(true);
  if (report.logs_incomplete()) job->mutable_attempt()->set_logs_incomplete(true);
  Drive(state, *job, position);
}

void Reconcile(State& state, Node& node, const pb::Hello& hello) {
  std::set<std::pair<std::string, uint32_t>> present;
  for (const pb::ReplicaReport& report : hello.replicas()) {
    present.emplace(report.id().attempt_uid(), report.id().position());
    OnReport(state, node, report);
  }
  ForEachReplicaOn(state, node, [&](pb::JobRecord& job, int position, pb::Replica& replica) {
    if (!present.contains({job.attempt().uid(), position})) OnMissing(state, job, replica, hello);
    if (HasEnded(replica)) return;
    Drive(state, job, position);
    for (int sequence = 1; sequence <= job.attempt().signals_size(); ++sequence)
      DeliverSignal(state, job, position, sequence);
  });
}

void LoseReplicas(State& state, const Node& node, const std::string& why) {
  for (const uint64_t id : node.jobs) Touch(state, state.jobs.at(id));
  ForEachReplicaOn(state, node, [&](pb::JobRecord& job, int, pb::Replica& replica) {
    if (!HasEnded(replica)) OnGone(state, *job.mutable_attempt(), replica, why);
  });
}

}  // namespace muster::core
