#include "scheduler/core/attempts.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/fences.h"
#include "scheduler/core/late_logs.h"
#include "scheduler/core/leftovers.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/saves.h"
#include "scheduler/core/steps.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using pb::JobState;
using pb::Reason;

Timestamp WallNow(const State& state) { return ToTimestamp(state.now.wall_micros); }

std::string NameNodes(const pb::Allocation& allocation) {
  constexpr size_t kNamed = 8;
  std::set<std::string, policy::NaturalOrder> nodes;
  for (const pb::Placement& placement : allocation.placements()) nodes.insert(placement.node());
  return nodes.size() <= kNamed ? Join(nodes, ", ") : Count(nodes.size(), "node");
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

Millis PrepareTimeout(const State& state, const pb::JobRecord& job) {
  const auto installs = [](const pb::RoleSpec& role) {
    return !role.image().empty() || !role.setup().empty();
  };
  const bool fetches = !job.spec().snapshot().empty() || !job.spec().modules().empty() ||
                       !job.spec().packages().empty() || !job.checkpoint_tree().empty() ||
                       !job.output_tree().empty() || !job.resume_dir().empty() || job.has_files();
  return fetches || !job.spec().requirements().empty() || std::ranges::any_of(job.spec().roles(), installs)
             ? state.settings.setup_timeout
             : state.settings.prepare_timeout;
}

void StartGang(State& state, pb::JobRecord& job) {
  state.job_deadlines.Clear(job.id());
  pb::Attempt& attempt = *job.mutable_attempt();
  attempt.set_phase(pb::Attempt::STARTED);
  job.clear_builds();
  MarkLeftoversFenced(state, job);
  pb::Step& step = *attempt.add_steps();
  for (int position = 0; position < attempt.replicas_size(); ++position) step.add_replicas(position);
  *step.mutable_started_at() = WallNow(state);
  if (!job.has_started_at()) {
    *job.mutable_started_at() = WallNow(state);
    CountStart(state, job);
  }
  SendStarts(state, job);
  InformDependents(state, job);
}

bool HasRunningProcess(const pb::Replica& replica) {
  return !HasEnded(replica) &&
         std::cmp_less(std::ranges::count_if(replica.processes(), &pb::Process::has_exit_code),
                       replica.procs());
}

bool IsSaving(const pb::Replica& replica) {
  return replica.state() == pb::Replica::RUNNING && replica.has_progress() && !replica.save_timed_out();
}

void NoteTimeOfFault(const State& state, pb::Attempt& attempt, int64_t micros) {
  if (attempt.steps().empty()) return;
  if (attempt.has_failed_at()) micros = std::min(micros, ToMicros(attempt.failed_at()));
  micros = std::max(micros, ToMicros(attempt.steps(0).started_at()));
  *attempt.mutable_failed_at() = ToTimestamp(std::min(micros, state.now.wall_micros));
  *attempt.mutable_stopping_at() = WallNow(state);
}

void StopGang(State& state, pb::JobRecord& job, const Verdict& verdict) {
  job.mutable_attempt()->set_phase(pb::Attempt::STOPPING);
  if (verdict.failure) NoteTimeOfFault(state, *job.mutable_attempt(), verdict.failed_micros);
  SetAttemptDeadline(state, job);
  // A node that connected in this batch was about to be told again to start.
  std::erase_if(state.effects.messages, [&](const Message& message) {
    return message.body.start().id().job() == job.id() || message.body.steps().id().job() == job.id();
  });
  // What processes leave behind, their supervisors clear away unasked.
  if (std::ranges::none_of(job.attempt().replicas(), HasRunningProcess)) return;
  const auto is_at_work = [](const pb::Replica& replica) {
    return !replica.idle() && HasRunningProcess(replica);
  };
  if (verdict.succeeded && std::ranges::none_of(job.attempt().replicas(), is_at_work))
    return SendNextOrders(state, job);
  if (job.cancel_requested()) {
    SetState(job, JobState::STOPPING, CancelReason(job),
             "stopping because it was " + (job.has_release_code() ? "released" : CancelText(job)));
  } else if (job.attempt().stop_reason() != Reason::NONE) {
    SetState(job, JobState::STOPPING, job.attempt().stop_reason(),
             "stopping because " + job.attempt().message());
  } else if (verdict.failure) {
    SetState(job, JobState::STOPPING, verdict.failure->reason(),
             "stopping because " + verdict.failure->message());
  } else {
    SetState(job, JobState::STOPPING, Reason::NONE, "stopping the replicas that the job does not wait for");
  }
  EmitEvent(state, job, pb::Event::STOPPING, job.message());
  SendNextOrders(state, job);
}

// The leaders' peers may still be saving their part.
bool Lingers(State& state, pb::JobRecord& job) {
  const auto is_at_work = [&](const pb::Replica& replica) {
    return !replica.idle() && !jobspec::RoleOf(job.spec(), replica).service() && HasRunningProcess(replica);
  };
  if (job.spec().linger_s() == 0 || std::ranges::none_of(job.attempt().replicas(), is_at_work)) return false;
  if (!job.attempt().lingering()) {
    job.mutable_attempt()->set_lingering(true);
    state.changed_jobs.insert(job.id());
    SetAttemptDeadline(state, job);
  }
  return state.job_deadlines.Has(job.id());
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
    uint64_t processes = 0;
    for (const pb::Replica& replica : attempt.replicas()) processes += replica.idle() ? 0 : replica.procs();
    EmitEvent(state, job, pb::Event::STARTED,
              processes == 0 ? "allocated" : "started " + Count(processes, "process"));
  }
  const Verdict verdict = OutcomeOf(job.spec(), attempt);
  if (job.cancel_requested() || attempt.stop_reason() != Reason::NONE ||
      (verdict.succeeded && !Lingers(state, job)) || verdict.failure) {
    return StopGang(state, job, verdict);
  }
  if (can_start) StartGang(state, job);
}

}  // namespace

bool HasLiveAttempt(const pb::JobRecord& job) {
  return job.has_attempt() && job.attempt().phase() != pb::Attempt::ENDED;
}

// What srun leaves behind is only its containers.
bool IsIdle(const pb::JobRecord& job) {
  return job.spec().alloc() && job.spec().idle_timeout_s() > 0 && job.state() == JobState::RUNNING &&
         !job.cancel_requested() && job.attempt().steps_size() == 1 &&
         (job.spec().has_slurm() || std::ranges::none_of(job.attempt().replicas(), &pb::Replica::busy));
}

Reason::Value CancelReason(const pb::JobRecord& job) {
  if (job.has_release_code()) return job.release_code() == 0 ? Reason::NONE : Reason::EXIT_CODE;
  return job.cancel_reason() != Reason::NONE ? job.cancel_reason() : Reason::CANCELLED;
}

std::string CancelText(const pb::JobRecord& job) {
  if (job.has_release_code())
    return job.release_code() == 0 ? "succeeded" : Format("it was released with code {}", job.release_code());
  if (job.cancel_reason() == Reason::IDLE)
    return "idle for " + FormatDuration(std::chrono::seconds(job.spec().idle_timeout_s()));
  return job.cancel_reason() == Reason::DEPENDENCY_FAILED ? "its dependency has failed" : "cancelled";
}

void AddReplicas(const pb::JobRecord& job, pb::Attempt& attempt) {
  uint32_t rank = 0;
  bool has_launcher = false;
  for (const pb::RoleSpec& role : job.spec().roles()) {
    const bool runs_once = jobspec::FindRuntime(role.runtime()).runs_once;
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
      replica.set_gpu_share(placement.gpu_share());
      replica.set_first_rank(rank);
      replica.set_procs(role.procs());
      replica.set_idle(job.spec().alloc() || (runs_once && std::exchange(has_launcher, true)));
      replica.set_unsaved(job.files_dir().empty());
      rank += role.procs();
    }
  }
}

void BeginAttempt(State& state, pb::JobRecord& job) {
  PrepareFiles(state, job);
  pb::Attempt attempt;
  if (job.has_attempt()) {
    attempt.set_number(job.attempt().number() + 1);
    if (job.attempt().awaits_logs()) *job.mutable_late_attempt() = job.attempt();
    pb::AttemptRecord& past = *state.effects.records.emplace_back().mutable_attempt();
    past.set_job(job.id());
    past.mutable_attempt()->Swap(job.mutable_attempt());
  }
  attempt.set_uid(Format("{:016x}", state.random()));
  attempt.set_phase(pb::Attempt::PREPARING);
  attempt.set_epoch(state.cluster.epoch());
  *attempt.mutable_placed_at() = WallNow(state);
  AddReplicas(job, attempt);
  ChooseOthersToFence(state, job.user(), attempt);
  *job.mutable_attempt() = std::move(attempt);
  SetState(job, JobState::STARTING, Reason::NONE, "starting");
  EmitEvent(state, job, pb::Event::PLACED,
            Format("attempt {} placed on {}", job.attempt().number(), NameNodes(job.allocation())));
  SetAttemptDeadline(state, job);
  SendNextOrders(state, job);
}

bool AdvanceAttempt(State& state, pb::JobRecord& job) {
  if (job.attempt().phase() != pb::Attempt::STOPPING) AdvanceRunning(state, job);
  AdvanceSteps(state, job);
  if (!IsIdle(job)) {
    state.alarms.Clear(job.id());
  } else if (!state.alarms.Has(job.id())) {
    state.alarms.Set(job.id(), state.now.monotonic + std::chrono::seconds(job.spec().idle_timeout_s()));
  }
  const auto& replicas = job.attempt().replicas();
  if (job.attempt().phase() != pb::Attempt::STOPPING || !std::ranges::all_of(replicas, HasEnded)) {
    return false;
  }
  state.job_deadlines.Clear(job.id());
  return !WaitsForLogs(state, job);
}

void OnProgress(State& state, pb::JobRecord& job, pb::Replica& replica, const pb::Progress& progress) {
  constexpr Millis kQuiet = std::chrono::seconds(10);
  if (progress.SerializeAsString() == replica.progress().SerializeAsString()) return;
  const auto is_at_it = [&](const pb::Replica& peer) {
    return peer.progress().activity() == progress.activity();
  };
  const bool is_new = std::ranges::none_of(job.attempt().replicas(), is_at_it);
  const bool begins = !replica.has_progress();
  *replica.mutable_progress() = progress;
  if (progress.activity().empty()) replica.clear_progress();
  if (begins && job.attempt().phase() == pb::Attempt::STOPPING) SetAttemptDeadline(state, job);
  const auto& replicas = job.attempt().replicas();
  const auto other = std::ranges::find_if(replicas, &pb::Replica::has_progress);
  const pb::Replica& busy = replica.has_progress() || other == replicas.end() ? replica : *other;
  const std::string& extent = busy.progress().extent();
  const std::string message = Format("waiting for {} on {}: {}{}", busy.name(), busy.node(),
                                     busy.progress().activity(), extent.empty() ? "" : ", " + extent);
  if (job.state() == JobState::STARTING) job.set_message(busy.has_progress() ? message : "starting");
  const bool is_due =
      !state.quiet_until.Has(job.id()) || state.quiet_until.Of(job.id()) <= state.now.monotonic;
  if (!replica.has_progress() || (!is_new && !is_due)) return;
  state.quiet_until.Set(job.id(), state.now.monotonic + kQuiet);
  EmitEvent(state, job, pb::Event::PROGRESS, message);
}

void SetAttemptDeadline(State& state, const pb::JobRecord& job) {
  Millis stopping = std::chrono::seconds(GraceSeconds(state, job)) + state.settings.abandon_timeout;
  if (std::ranges::any_of(job.attempt().replicas(), IsSaving)) {
    stopping = std::max(stopping, state.settings.setup_timeout);
  }
  if (job.attempt().phase() == pb::Attempt::PREPARING) {
    state.job_deadlines.Set(job.id(), state.now.monotonic + PrepareTimeout(state, job));
  }
  if (job.attempt().phase() == pb::Attempt::STARTED && job.attempt().lingering()) {
    state.job_deadlines.Set(job.id(), state.now.monotonic + std::chrono::seconds(job.spec().linger_s()));
  }
  if (job.attempt().phase() == pb::Attempt::STOPPING) {
    state.job_deadlines.Set(job.id(), state.now.monotonic + stopping);
  }
}

void OnAttemptDeadline(State& state, pb::JobRecord& job) {
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    pb::Replica& replica = *job.mutable_attempt()->mutable_replicas(position);
    const bool stopping = job.attempt().phase() == pb::Attempt::STOPPING;
    if (stopping ? HasEnded(replica) : replica.state() != pb::Replica::PREPARING) continue;
    const Node& node = state.nodes.at(replica.node());
    if (!node.connected || node.silence_extended) {
      // The node may not have had the order. It will return or be declared down.
      SetAttemptDeadline(state, job);
    } else if (IsSaving(replica)) {
      replica.set_save_timed_out(true);
      EmitEvent(state, job, pb::Event::PROGRESS,
                Format("{} on {} has not saved its files after {}, so they stay there", replica.name(),
                       replica.node(), FormatDuration(state.settings.setup_timeout)));
      SendNextOrder(state, job, position);
      SetAttemptDeadline(state, job);
    } else if (stopping) {
      replica.set_state(pb::Replica::ABANDONED);
      EmitEvent(state, job, pb::Event::ABANDONED,
                Format("{} on {} does not end; its resources stay taken", replica.name(), replica.node()));
      LeaveBehind(state, job, position, pb::Leftover::ABANDONED);
    } else {
      const std::string busy = replica.has_progress() ? " of " + replica.progress().activity() : "";
      replica.set_error("it was not ready after " + FormatDuration(PrepareTimeout(state, job)) + busy);
      *replica.mutable_ended_at() = WallNow(state);
    }
  }
}

}  // namespace muster::core
