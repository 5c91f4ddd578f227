// A small cluster on which the policy's tests play jobs.
#pragma once

#include <deque>

#include "common/base/format.h"
#include "scheduler/policy/policy.h"
#include "tests/support.h"

namespace muster::policy {

using namespace std::chrono_literals;

struct Wish {
  uint32_t nodes = 1;
  uint32_t gpus = 1;
  uint32_t cpus = 0;
  Millis length = 1h;
  Millis limit = 0s;
  std::string user = "a";
  std::string project = "default";
  int priority = 0;
  bool preemptible = false;
  std::string constraint = {};
  std::string name = {};
};

// Nodes that start and stop jobs in no time.
class Site {
 public:
  struct Job {
    Wish wish;
    pb::JobSpec spec = {};
    Millis submitted{};
    Millis started = kNever;
    pb::Allocation allocation = {};
    int preemptions = 0;
    bool overtook = false;
  };

  explicit Site(int nodes, Rules rules = {}) : policy(std::move(rules)) {
    for (int node = 0; node < nodes; ++node) AddNode(8);
  }

  void AddNode(int gpus, const jobspec::Labels& labels = {}, int cpus = 32) {
    pb::Inventory inventory;
    inventory.set_cpus(cpus);
    for (int gpu = 0; gpu < gpus; ++gpu) inventory.add_gpus()->set_uuid(std::to_string(gpu));
    Host& host = supply.hosts[Format("n{}", supply.hosts.size())] = Host(inventory);
    host.standing = Host::Standing::kReady;
    host.labels = labels;
    ++supply.hosts_version;
  }

  uint64_t Submit(const Wish& wish) {
    Job& job = jobs.emplace_back(Job{.wish = wish, .submitted = now});
    job.spec.set_name(wish.name);
    job.spec.set_queue("default");
    job.spec.set_project(wish.project);
    job.spec.set_priority(wish.priority);
    job.spec.set_preemptible(wish.preemptible);
    job.spec.set_time_limit_s(wish.limit / 1s);
    pb::RoleSpec& role = *job.spec.add_roles();
    role.set_replicas(wish.nodes);
    role.set_spread(true);
    role.set_gpus(wish.gpus);
    role.set_cpus(wish.cpus);
    role.set_constraint(wish.constraint);
    Queue(jobs.size() - 1);
    Plan();
    return jobs.size() - 1;
  }

  void Pass(Millis length) {
    const Millis until = now + length;
    while (!ends_.empty() && ends_.begin()->first <= until) {
      now = ends_.begin()->first;
      while (!ends_.empty() && ends_.begin()->first == now) {
        const Job& job = jobs[ends_.begin()->second];
        policy.Learn(RunTimes::KeysOf(job.wish.user, job.spec), job.wish.length);
        Stop(ends_.begin()->second);
      }
      Plan();
    }
    now = until;
    Plan();
  }

  void Checkpoint(uint64_t id) { Hold(id, now); }
  [[nodiscard]] bool HasStarted(uint64_t id) const { return jobs[id].started != kNever; }
  [[nodiscard]] std::string NodesOf(uint64_t id) const {
    std::string names;
    for (const pb::Placement& placement : jobs[id].allocation.placements()) names += placement.node();
    return names;
  }
  [[nodiscard]] std::vector<uint64_t> Victims() const {
    std::vector<uint64_t> ids;
    for (uint64_t id = 0; id < jobs.size(); ++id) ids.insert(ids.end(), jobs[id].preemptions, id);
    return ids;
  }

  Policy policy;
  Supply supply;
  Millis now = 1000h;
  std::deque<Job> jobs;
  // GPU hours, by user.
  std::map<std::string, double> used;

 private:
  void Queue(uint64_t id, const pb::Allocation* claim = nullptr) {
    policy.Enqueue({id, jobs[id].wish.user, &jobs[id].spec, jobs[id].submitted, 1, claim});
  }

  void Hold(uint64_t id, Millis saved) {
    const Job& job = jobs[id];
    RunningJobInput running{id, job.wish.user, &job.spec, &job.allocation, job.started, job.started, saved};
    running.overtook = job.overtook;
    policy.Hold(running, now);
  }

  void Stop(uint64_t id) {
    const Job& job = jobs[id];
    ends_.erase({job.started + job.wish.length, id});
    for (const pb::Placement& placement : job.allocation.placements())
      supply.hosts.at(placement.node()).Give(placement);
    used[job.wish.user] +=
        job.wish.nodes * job.wish.gpus * std::chrono::duration<double>(now - job.started).count() / 3600;
    policy.Release(id, now);
  }

  void Plan() {
    while (const std::optional<Decision> decision = policy.Next(supply, now)) {
      Job& job = jobs[decision->job];
      ASSERT_NE(decision->kind, Decision::Kind::kDropClaim);
      for (const uint64_t victim : decision->victims) {
        Stop(victim);
        ++jobs[victim].preemptions;
        jobs[victim].started = kNever;
        Queue(victim);
      }
      if (decision->kind == Decision::Kind::kPreempt) Queue(decision->job, &decision->allocation);
      if (decision->kind != Decision::Kind::kStart) continue;
      job.allocation = decision->allocation;
      job.started = now;
      job.overtook = decision->overtakes;
      for (const pb::Placement& placement : job.allocation.placements()) {
        supply.hosts.at(placement.node()).Take(placement);
        ASSERT_GE(supply.hosts.at(placement.node()).free_cpus, 0);
      }
      Hold(decision->job, now);
      ends_.emplace(now + job.wish.length, decision->job);
    }
  }

  std::set<std::pair<Millis, uint64_t>> ends_;
};

}  // namespace muster::policy
