#include "tests/simulator/invariants.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "jobspec/model/array.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/spec.h"
#include "scheduler/engine/engine.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {
namespace {

// The order in which maps are written varies.
bool Same(const google::protobuf::Message& a, const google::protobuf::Message& b) {
  return a.SerializeAsString() == b.SerializeAsString() ||
         google::protobuf::util::MessageDifferencer::Equals(a, b);
}

void CheckSuccess(const Truth& truth, const pb::JobRecord& job) {
  const bool has_leader = std::ranges::any_of(job.spec().roles(), &pb::RoleSpec::leader);
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    const pb::RoleSpec& role = jobspec::RoleOf(job.spec(), job.attempt().replicas(position));
    if (has_leader ? !role.leader() : role.service()) continue;
    const auto life = truth.lives.find({job.attempt().uid(), position});
    Expect(life != truth.lives.end() && life->second.succeeded, 5, "job {} succeeded, but replica {} did not",
           job.id(), position);
    Expect(!job.files_dir().empty() || life->second.saved || life->second.unkillable, 5,
           "job {} succeeded without the outputs of replica {}", job.id(), position);
  }
}

void CheckDependency(const Truth& truth, const pb::JobRecord& job) {
  const jobspec::Dependency dependency = *jobspec::ParseDependency(job.spec().dependency());
  for (const jobspec::Dependency::Term& term : dependency.terms) {
    const auto found = truth.outcomes.find(term.job);
    const auto outcomes = found == truth.outcomes.end() ? std::set<pb::JobState::Value>() : found->second;
    const size_t successes = outcomes.count(pb::JobState::SUCCEEDED);
    const bool is_met = term.type == "afterok"
                            ? successes > 0
                            : outcomes.size() > (term.type == "afternotok" ? successes : 0);
    Expect(is_met, 11, "job {} starts although {} is not met", job.id(), job.spec().dependency());
  }
}

void CheckElement(const Truth& truth, const pb::JobRecord& job) {
  std::set<uint64_t> running = {job.id()};
  for (const auto& [key, life] : truth.lives) {
    const pb::JobRecord& other = truth.known_jobs.at(life.id.job());
    if (other.array() != job.array() || other.id() == job.id()) continue;
    Expect(other.array_index() != job.array_index() || truth.disk.removed.contains(other.id()), 11,
           "jobs {} and {} are one element", job.id(), other.id());
    // An element that is requeued after its array's removal is a job like any other.
    if (life.started && life.holds_resources && !life.node_declared_down && !life.unkillable &&
        !truth.disk.removed.contains(job.array())) {
      running.insert(other.id());
    }
  }
  const uint32_t limit = jobspec::ParseArray(job.spec().array())->limit;
  Expect(limit == 0 || running.size() <= limit, 11, "array {} runs {} at once", job.array(), running.size());
}

// From the records alone: what is claimed is free, or held by jobs that are giving it up.
void CheckClaims(const core::State& state, const pb::JobRecord& claimant) {
  for (const pb::Placement& claimed : claimant.claim().placements()) {
    const std::string& node = claimed.node();
    int64_t cpus = state.nodes.at(node).record.inventory().cpus();
    std::map<std::string, int64_t> gpus;
    const auto take = [&](const pb::Allocation& allocation) {
      for (const pb::Placement& placement : allocation.placements()) {
        if (placement.node() != node || placement.lender() != 0) continue;
        cpus -= placement.cpus();
        for (const std::string& gpu : placement.gpus())
          Expect((gpus[gpu] += jobspec::PartOfEachGpu(placement)) <= jobspec::kWholeGpu, 8,
                 "{}, which job {} claims, is taken", gpu, claimant.id());
      }
    };
    for (const auto& [id, job] : state.jobs) {
      take(job.claim());
      if (job.preemptor() == 0 && !job.cancel_requested() &&
          job.attempt().stop_reason() != pb::Reason::REQUEUED) {
        take(job.allocation());
        take(job.spares());
      }
    }
    Expect(cpus >= 0, 8, "job {} would not fit on {} once its victims are gone", claimant.id(), node);
  }
}

// What a job has borrowed lies within a spare, and its lender knows of it.
void CheckLoans(const core::State& state) {
  std::map<uint64_t, policy::Amount> lent;
  for (const auto& [id, job] : state.jobs) {
    for (const pb::Placement& placement : job.allocation().placements()) {
      if (placement.lender() == 0) continue;
      Expect(job.spec().preemptible() && state.nodes.at(placement.node()).spares.contains(placement.lender()),
             21, "job {} has borrowed what is no spare", id);
      lent[placement.lender()] =
          lent[placement.lender()] + policy::Amount{jobspec::Milligpus(placement), placement.cpus()};
    }
  }
  for (const auto& [id, job] : state.jobs) {
    Expect(lent[id] == policy::SizeOf(job.lent()) && lent[id].IsWithin(policy::SizeOf(job.spares())) &&
               (job.has_allocation() || job.spares().placements().empty()),
           21, "job {} has lent more than its spares, or holds them while it waits", id);
  }
}

void CheckQuotas(const core::State& state) {
  std::map<std::string, int64_t> gpus;
  std::map<std::string, int64_t> jobs;
  for (const auto& [id, job] : state.jobs) {
    if (job.spec().preemptible() || !job.has_allocation()) continue;
    gpus[job.spec().project()] += (policy::SizeOf(job.allocation()) + policy::SizeOf(job.spares())).milligpus;
    Expect(++jobs[job.user()] <= policy::AccountOf(state.settings.rules.users, job.user()).quota.jobs &&
               gpus[job.spec().project()] <=
                   policy::AccountOf(state.settings.rules.projects, job.spec().project()).quota.milligpus,
           12, "job {} is over a quota", id);
  }
}

}  // namespace

void CheckSharing(const Disk& disk, const core::State& state, const core::Effects& effects) {
  CheckQuotas(state);
  CheckLoans(state);
  for (const pb::Record& record : effects.records) {
    const pb::JobRecord& job = record.job();
    const auto before = disk.jobs.find(job.id());
    if (job.preemptor() != 0 && (before == disk.jobs.end() || before->second.preemptor() == 0)) {
      const auto preemptor = state.jobs.find(job.preemptor());
      Expect(job.spec().preemptible() && preemptor != state.jobs.end() &&
                 (preemptor->second.has_claim() || preemptor->second.has_allocation() ||
                  core::IsArray(preemptor->second)),
             8, "job {} is preempted for nobody", job.id());
      CheckClaims(state, preemptor->second);
    }
    if (job.attempt().reason() == pb::Reason::PREEMPTED && before != disk.jobs.end() &&
        before->second.attempt().number() == job.attempt().number())
      Expect(job.restarts() <= before->second.restarts() && job.relocations() <= before->second.relocations(),
             8, "job {} pays for its preemption", job.id());
  }
  // Otherwise the policy has yet to look at them again.
  for (const auto& [id, job] : state.jobs) {
    if (job.has_claim() && !state.policy.needs_pass()) CheckClaims(state, job);
  }
}

void CheckMessage(const Truth& truth, const pb::SchedulerMessage& message) {
  if (!message.has_prepare() && !message.has_start()) return;
  const pb::ReplicaId& id = message.has_start() ? message.start().id() : message.prepare().id();
  if (message.has_prepare() && truth.disk.removed.contains(id.job())) return;
  Expect(truth.gang_sizes.contains(id.attempt_uid()), 1, "an order for job {} precedes its record", id.job());
  if (!message.has_start()) return;
  Expect(truth.disk.jobs.contains(id.job()) && !truth.disk.jobs.at(id.job()).cancel_requested(), 2,
         "job {} is told to start after its cancellation", id.job());
  Expect(!truth.disk.jobs.at(id.job()).attempt().steps().empty(), 1,
         "the start of job {} precedes its record", id.job());
}

void CheckRecord(const Truth& truth, const pb::JobRecord& job) {
  Expect(truth.disk.jobs.contains(job.id()) || !truth.known_jobs.contains(job.id()), 18,
         "job id {} is issued twice", job.id());
  if (job.state() == pb::JobState::SUCCEEDED) CheckSuccess(truth, job);
  Expect(!job.cancel_requested() || !job.has_ended_at() || job.state() == pb::JobState::CANCELLED, 1,
         "job {} forgot its cancellation", job.id());
  const uint32_t ended_attempts =
      job.attempt().number() + (job.attempt().phase() == pb::Attempt::ENDED ? 1 : 0);
  Expect(job.restarts() + job.relocations() <= ended_attempts && job.restarts() <= job.spec().max_restarts(),
         7, "job {} was charged too often", job.id());
}

void CheckRecord(const Truth& truth, const pb::StepRecord& step) {
  if (!step.has_ended() || step.ended().exit_code() != 0) return;
  const auto has_succeeded = [&](const auto& entry) {
    const Life& life = entry.second;
    return life.id.job() == step.job() && life.id.attempt() == step.attempt() &&
           life.steps_succeeded.contains(step.number());
  };
  Expect(std::cmp_equal(std::ranges::count_if(truth.lives, has_succeeded), step.ended().shape().nodes()), 5,
         "step {} of job {} succeeded, but not on all its nodes", step.number(), step.job());
}

void CheckResources(const Truth& truth, const std::string& node, uint32_t cpus) {
  std::map<std::string, int64_t> gpus;
  uint32_t taken = 0;
  for (const auto& [key, life] : truth.lives) {
    if (!life.holds_resources || life.placement.node() != node) continue;
    taken += life.placement.cpus();
    for (const std::string& gpu : life.placement.gpus()) {
      Expect((gpus[gpu] += jobspec::PartOfEachGpu(life.placement)) <= jobspec::kWholeGpu, 3,
             "the holders of {} have more than all of it", gpu);
    }
  }
  Expect(taken <= cpus, 3, "{} has {} of {} CPUs taken", node, taken, cpus);
}

void CheckStart(const Truth& truth, const Life& life) {
  const uint64_t job = life.id.job();
  Expect(!life.started, 2, "a replica of job {} starts twice", job);
  CheckDependency(truth, truth.known_jobs.at(job));
  if (truth.known_jobs.at(job).array() != 0) CheckElement(truth, truth.known_jobs.at(job));
  for (uint32_t position = 0; position < truth.gang_sizes.at(life.id.attempt_uid()); ++position) {
    const auto peer = truth.lives.find({life.id.attempt_uid(), position});
    Expect(peer != truth.lives.end() && peer->second.prepared, 2,
           "job {} starts before replica {} has prepared", job, position);
  }
  for (const auto& [key, other] : truth.lives) {
    if (other.id.job() != job || key.first == life.id.attempt_uid() || !other.started ||
        !other.holds_resources) {
      continue;
    }
    const Life& older = other.id.attempt() < life.id.attempt() ? other : life;
    Expect(truth.known_jobs.at(job).spec().on_node_lost() == "restart" &&
               (older.node_declared_down || older.unkillable),
           4, "attempts {} and {} of job {} overlap", other.id.attempt(), life.id.attempt(), job);
  }
}

void CheckReload(const store::Store& store, const core::State& state) {
  const core::Core core(state.settings, *scheduler::LoadSnapshot(store, state.now.wall_micros), 0, state.now);
  const core::State& reloaded = core.state();
  Expect(Same(reloaded.cluster, state.cluster) && reloaded.jobs.size() == state.jobs.size() &&
             reloaded.nodes.size() == state.nodes.size(),
         10, "the store has other jobs, nodes or counters");
  for (const auto& [id, job] : state.jobs) {
    Expect(reloaded.jobs.contains(id) && Same(reloaded.jobs.at(id), job), 10, "job {} differs in the store",
           id);
  }
  Expect(reloaded.leftovers == state.leftovers && reloaded.jobs_by_user == state.jobs_by_user &&
             reloaded.elements == state.elements && reloaded.namesakes == state.namesakes &&
             reloaded.dependents == state.dependents && reloaded.notable_jobs == state.notable_jobs,
         3, "an index differs from a recount");
  const auto holders = static_cast<size_t>(
      std::ranges::count_if(state.jobs, [](const auto& entry) { return entry.second.has_allocation(); }));
  Expect(state.policy.queue_state().holders().size() == holders, 3, "the policy knows of other allocations");
  for (const auto& [name, node] : state.nodes) {
    Expect(Same(reloaded.nodes.at(name).record, node.record), 10, "{} differs in the store", name);
    const policy::Host& host = state.supply.hosts.at(name);
    policy::Host recounted = reloaded.supply.hosts.at(name);
    recounted.standing = host.standing;
    Expect(recounted == host && reloaded.nodes.at(name).jobs == node.jobs, 3, "{} differs from a recount",
           name);
    // After a restore, a replica of the lost time counts beside the jobs that the backup has in its place.
    int64_t counted_twice = 0;
    for (const pb::Leftover& leftover : node.record.leftovers())
      counted_twice += state.cluster.epoch() > 1 ? leftover.placement().cpus() : 0;
    Expect(host.free_cpus + counted_twice >= 0, 3, "{} has more allocated than it has", name);
  }
}

void CheckAtRest(const Truth& truth, const core::State& state) {
  for (const auto& [id, job] : state.jobs) {
    Expect(false, 9, "job {} is still {}: {}", id, pb::JobState::Value_Name(job.state()), job.message());
  }
  for (const auto& [id, job] : truth.disk.jobs) {
    Expect(!truth.removals_answered.contains(id) && !truth.removals_answered.contains(job.array()), 11,
           "job {} outlives its removal, or its array's", id);
  }
  for (const auto& [attempt, steps] : truth.open_steps) {
    Expect(steps.empty(), 9, "a step of job {} has no outcome", attempt.first);
  }
  for (const auto& [key, life] : truth.lives) {
    Expect(!life.holds_resources, 9, "a replica of job {} is left", life.id.job());
  }
  for (const auto& [name, host] : state.supply.hosts) {
    const bool all_free =
        host.free_cpus == host.cpus && std::ranges::all_of(host.gpus, &policy::Host::Gpu::free);
    Expect(all_free && host.standing == policy::Host::Standing::kReady, 9, "{} is not idle and ready", name);
  }
}

}  // namespace muster::sim
