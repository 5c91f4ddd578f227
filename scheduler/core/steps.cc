#include "scheduler/core/steps.h"

#include <algorithm>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/verdict.h"
#include "scheduler/policy/step_layout.h"

namespace muster::core {
namespace {

using Part = pb::Step::Part;
using Capacities = std::vector<policy::StepCapacity>;

pb::Step* FindStep(pb::JobRecord& job, uint32_t number) {
  auto& steps = *job.mutable_attempt()->mutable_steps();
  const auto found = std::ranges::lower_bound(steps, number, {}, &pb::Step::number);
  return number == 0 || found == steps.end() || found->number() != number ? nullptr : &*found;
}

Capacities FullCapacities(const pb::Attempt& attempt) {
  Capacities capacities;
  for (const pb::Replica& replica : attempt.replicas()) {
    const uint32_t cpus = std::max(replica.cpus(), 1U);
    capacities.push_back({cpus, cpus, {replica.gpus().begin(), replica.gpus().end()}});
  }
  return capacities;
}

void Occupy(Capacities& capacities, const pb::Step& step) {
  for (const Part& part : step.parts()) {
    if (step.shape().overlap() || part.done()) continue;
    policy::StepCapacity& capacity = capacities[part.position()];
    capacity.free_cpus -= part.cpus();
    for (const std::string& gpu : part.gpus()) std::erase(capacity.free_gpus, gpu);
  }
}

void SendPartOrders(State& state, const pb::JobRecord& job, const pb::Step& step) {
  for (const Part& part : step.parts()) {
    if (!part.done()) SendStepOrders(state, job, static_cast<int>(part.position()));
  }
}

// By position: how many steps that replica has been told to start, and has not reported on.
std::vector<int> CountUnreported(const pb::Attempt& attempt) {
  std::vector<int> counts(attempt.replicas_size());
  for (const pb::Step& step : attempt.steps()) {
    for (const Part& part : step.parts()) {
      if (!part.done() && part.processes().empty() && !step.stopping()) ++counts[part.position()];
    }
  }
  return counts;
}

// Adds the positions that need new orders to `untold`. Returns whether it has given up on a step.
bool StartWaiting(State& state, pb::JobRecord& job, std::set<uint32_t>& untold) {
  // Each order repeats the commands of all those steps, so a burst would cost the square of its size.
  constexpr int kMostUnreported = 32;
  const Capacities empty = FullCapacities(job.attempt());
  Capacities capacities = empty;
  for (const pb::Step& step : job.attempt().steps()) Occupy(capacities, step);
  std::vector<int> unreported = CountUnreported(job.attempt());
  const auto is_busy = [&](const Part& part) { return unreported[part.position()] >= kMostUnreported; };
  for (pb::Step& step : *job.mutable_attempt()->mutable_steps()) {
    const auto parts = step.has_started_at() || step.stopping()
                           ? std::nullopt
                           : policy::LayOutStep(step.shape(), step.shape().overlap() ? empty : capacities);
    if (!parts || std::ranges::any_of(*parts, is_busy)) continue;
    for (const Part& part : *parts) {
      const pb::Replica& replica = job.attempt().replicas(static_cast<int>(part.position()));
      if (!HasEnded(replica)) continue;
      step.set_error(Format("{} on {} has ended", replica.name(), replica.node()));
      step.set_stopping(true);
      return true;
    }
    step.mutable_parts()->Assign(parts->begin(), parts->end());
    *step.mutable_started_at() = ToTimestamp(state.now.wall_micros);
    if (step.kind() == pb::Step::SRUN) {
      step.set_srun_id(job.attempt().srun_count());
      job.mutable_attempt()->set_srun_count(step.srun_id() + 1);
    }
    Occupy(capacities, step);
    state.changed_jobs.insert(job.id());
    for (const Part& part : *parts) {
      ++unreported[part.position()];
      untold.insert(part.position());
    }
  }
  return false;
}

void Stop(State& state, const pb::JobRecord& job, pb::Step& step) {
  if (step.stopping()) return;
  step.set_stopping(true);
  SendPartOrders(state, job, step);
}

// With srun the highest, otherwise the first that is not 0.
int ExitCode(const pb::Step& step) {
  int highest = 0;
  int highest_unprompted = 0;
  bool is_whole = !step.parts().empty();
  for (const Part& part : step.parts()) {
    is_whole &= std::ranges::count_if(part.processes(), &pb::Process::has_exit_code) == part.ranks_size();
    for (const pb::Process& process : part.processes()) {
      if (process.exit_code() == 0) continue;
      if (step.kind() != pb::Step::SRUN) return process.exit_code();
      highest = std::max(highest, process.exit_code());
      if (!process.prompted()) highest_unprompted = std::max(highest_unprompted, process.exit_code());
    }
  }
  // As after MPI_Abort, for which the other tasks have been stopped.
  if (!step.error().empty() && highest_unprompted != 0) return highest_unprompted;
  if (highest != 0 || is_whole) return highest;
  return step.stopping() && step.error().empty() ? jobspec::kStoppedExitCode : 1;
}

bool IsOver(const pb::JobRecord& job, const pb::Step& step) {
  if (job.attempt().phase() == pb::Attempt::ENDED) return true;
  if (!step.has_started_at()) return step.stopping();
  return std::ranges::all_of(step.parts(), [&](const Part& part) {
    const int position = static_cast<int>(part.position());
    const pb::Replica& replica = job.attempt().replicas(position);
    return part.done() || (HasEnded(replica) && (replica.logs_stored() || IsGivenUp(job, position)));
  });
}

void Record(State& state, const pb::JobRecord& job, pb::Step step) {
  step.set_exit_code(ExitCode(step));
  if (step.error().empty() && !step.has_started_at()) step.set_error("it was stopped before it started");
  for (const Part& part : step.parts()) {
    const pb::Replica& replica = job.attempt().replicas(static_cast<int>(part.position()));
    if (!step.error().empty() ||
        std::ranges::count_if(part.processes(), &pb::Process::has_exit_code) == part.ranks_size())
      continue;
    step.set_error(Format("{} on {} {}", replica.name(), replica.node(),
                          replica.state() == pb::Replica::LOST ? "was lost" : "has ended"));
  }
  *step.mutable_ended_at() = ToTimestamp(state.now.wall_micros);
  pb::StepRecord& record = *state.effects.records.emplace_back().mutable_step();
  record.set_job(job.id());
  record.set_attempt(job.attempt().number());
  record.set_number(step.number());
  *record.mutable_ended() = std::move(step);
  state.changed_jobs.insert(job.id());
}

void RecordEnded(State& state, pb::JobRecord& job) {
  auto& steps = *job.mutable_attempt()->mutable_steps();
  for (auto step = steps.begin() + 1; step != steps.end();) {
    if (job.attempt().phase() == pb::Attempt::STOPPING) Stop(state, job, *step);
    if (!IsOver(job, *step)) {
      ++step;
      continue;
    }
    Record(state, job, std::move(*step));
    step = steps.erase(step);
  }
}

Status CheckStart(const pb::JobRecord* job, const StartStep& input) {
  if (job == nullptr || job->attempt().phase() != pb::Attempt::STARTED || job->cancel_requested() ||
      input.attempt.value_or(job->attempt().number()) != job->attempt().number()) {
    const bool waits = job != nullptr && !input.attempt && job->state() < pb::JobState::RUNNING;
    return Error{ErrorCode::kConflict,
                 Format("job {} {}", job != nullptr ? LabelOf(*job) : std::to_string(input.job),
                        waits ? "has not started" : "is stopping, or has ended"),
                 waits ? "`muster wait --until running` waits for that" : ""};
  }
  MUSTER_TRY(jobspec::ValidateStep(input.step, input.command));
  const pb::Attempt& attempt = job->attempt();
  if (attempt.step_count() >= jobspec::kMaxSteps)
    return Error{ErrorCode::kConflict, Format("a job has at most {} steps in all", jobspec::kMaxSteps),
                 "use an array"};
  if (attempt.steps_size() > jobspec::kMaxLiveSteps)
    return Error{ErrorCode::kTooLarge, Format("a job has at most {} steps at once", jobspec::kMaxLiveSteps),
                 "try again once some have ended"};
  const pb::StepShape& shape = input.step.shape();
  if (policy::LayOutStep(shape, FullCapacities(attempt))) return {};
  if (!shape.components().empty())
    return Invalid(
        Format("the step's {} components cannot each have nodes of their own in job {}, which has {}",
               shape.components_size(), LabelOf(*job), jobspec::DescribeRequest(job->spec())),
        "give each its -N or -n, or submit a heterogeneous job");
  const uint32_t gpus =
      std::max(shape.gpus_per_node() * shape.nodes(), shape.gpus_per_task() * shape.tasks());
  return Invalid(Format("{} of {} on {}{} cannot fit in job {}, which has {}", Count(shape.tasks(), "task"),
                        Count(std::max(shape.cpus_per_task(), 1U), "CPU"), Count(shape.nodes(), "node"),
                        gpus > 0 ? " with " + Count(gpus, "GPU") : "", LabelOf(*job),
                        jobspec::DescribeRequest(job->spec())),
                 "ask for less, or pass --overcommit");
}

}  // namespace

Status Handle(State& state, StartStep input) {
  pb::JobRecord* job = FindUnfinished(state, input.job);
  MUSTER_TRY(CheckStart(job, input));
  pb::Attempt& attempt = *job->mutable_attempt();
  attempt.set_last_step(attempt.last_step() + 1);
  attempt.set_step_count(attempt.step_count() + 1);
  pb::Step& step = *attempt.add_steps();
  step.set_number(attempt.last_step());
  step.set_kind(input.step.kind());
  step.set_name(input.step.name());
  step.set_attended(input.step.attended());
  step.set_kill_on_bad_exit(input.step.kill_on_bad_exit());
  step.set_wait_s(input.step.wait_s());
  *step.mutable_shape() = input.step.shape();

  pb::StepRecord& record = *state.effects.records.emplace_back().mutable_step();
  record.set_job(job->id());
  record.set_attempt(attempt.number());
  record.set_number(step.number());
  *record.mutable_command() = std::move(input.command);
  MarkChanged(state, *job);
  return {};
}

Status Handle(State& state, const SignalStep& input) {
  constexpr int kMaxSignals = 1000;
  constexpr uint32_t kHighestSignal = 64;
  if (input.number > kHighestSignal) return Invalid(Format("there is no signal {}", input.number));
  pb::JobRecord* job = FindUnfinished(state, input.job);
  pb::Step* step = job != nullptr && job->has_attempt() && job->attempt().number() == input.attempt
                       ? FindStep(*job, input.step)
                       : nullptr;
  if (step == nullptr) return {};
  if (input.number != 0 && step->signals_size() >= kMaxSignals) {
    return Error{ErrorCode::kConflict, Format("the step has had its limit of {} signals", kMaxSignals)};
  }
  MarkChanged(state, *job);
  if (input.number == 0 || (input.number == SIGINT && !step->has_started_at())) {
    Stop(state, *job, *step);
  } else if (step->has_started_at()) {
    step->add_signals(input.number);
    SendPartOrders(state, *job, *step);
  }
  return {};
}

void OnStepReports(State& state, pb::JobRecord& job, int position, const pb::ReplicaStatus& status) {
  const auto has_exit = [](const Part& part) {
    return std::ranges::any_of(part.processes(), &pb::Process::has_exit_code);
  };
  bool any_done = false;
  for (const pb::StepStatus& report : status.steps()) {
    pb::Step* step = FindStep(job, report.number());
    if (step == nullptr) continue;
    const auto part = std::ranges::find(*step->mutable_parts(), position, &Part::position);
    if (part == step->mutable_parts()->end() || part->done() || report.processes_size() > part->ranks_size())
      continue;
    const bool had_exit = std::ranges::any_of(step->parts(), has_exit);
    *part->mutable_processes() = report.processes();
    part->set_pmi_port(report.pmi_port());
    part->set_done(report.ended() && report.logs_stored());
    any_done |= part->done();
    if (step->error().empty() && !report.error().empty()) {
      step->set_error(Format("on {}: {}", job.attempt().replicas(position).node(), report.error()));
    }
    const bool is_bad = std::ranges::any_of(
        report.processes(), [](const pb::Process& process) { return process.exit_code() != 0; });
    // The other parts might wait for this one for good.
    if (!report.error().empty() || (is_bad && step->kill_on_bad_exit())) Stop(state, job, *step);
    if (step->wait_s() > 0 && !had_exit && has_exit(*part)) SendPartOrders(state, job, *step);
  }
  if (any_done) SendStepOrders(state, job, position);
}

void AdvanceSteps(State& state, pb::JobRecord& job) {
  if (job.attempt().steps_size() <= 1) return;
  RecordEnded(state, job);
  if (job.attempt().phase() != pb::Attempt::STARTED ||
      std::ranges::all_of(job.attempt().steps(), &pb::Step::has_started_at))
    return;
  std::set<uint32_t> untold;
  while (StartWaiting(state, job, untold)) RecordEnded(state, job);
  for (const uint32_t position : untold) SendStepOrders(state, job, static_cast<int>(position));
}

}  // namespace muster::core
