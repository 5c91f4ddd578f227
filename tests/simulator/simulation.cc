#include "tests/simulator/simulation.h"

#include <algorithm>
#include <deque>

#include "tests/simulator/invariants.h"
#include "tests/simulator/node.h"

namespace muster::sim {
namespace {

using namespace std::chrono_literals;

constexpr Millis kStormLength = 60s;

// Without a shared path, outputs are lost with their node.
core::Settings SettingsFor(uint64_t seed) {
  core::Settings settings{.files_dir = "/files", .shared_paths = {seed % 3 == 0 ? "/" : "/other"}};
  // The largest job just fits, other than that of a single fault.
  if (seed % 5 < 3 && seed % 8 != 1) settings.rules.projects["*"].quota.gpus = int64_t{3} * Node::kGpus;
  if (seed % 5 < 2) settings.rules.users["*"].quota.jobs = 1 + static_cast<int64_t>(seed % 5);
  // Nobody is there to resume a node.
  settings.drain_after_faults = 0;
  // The runs that check single faults count attempts.
  settings.resize_interval = seed % 8 < 2 ? 24h : 20s;
  return settings;
}

class Simulation {
 public:
  Simulation(uint64_t seed, bool trace) : time_(seed), scheduler_(time_, truth_, SettingsFor(seed), trace) {}

  // Every kind of fault and request at once.
  void RunStorm() {
    hasty_ = time_.OneIn(2);
    // Some must outlast a node's timeout, for attempts to overlap.
    AddNodes({.failing = 8, .shortest_run = time_.OneIn(2) ? 0s : 40s});
    for (uint32_t jobs = 2 + time_.Pick(10); jobs > 0; --jobs)
      Sometime([this] { Submit(Entangled(RandomSpec())); });
    for (uint32_t steps = time_.Pick(12); steps > 0; --steps) Sometime([this] { StartSteps(); });
    for (uint32_t requests = time_.Pick(6); requests > 0; --requests) Sometime([this] { Interfere(); });
    for (uint32_t faults = time_.Pick(6); faults > 0; --faults) Sometime([this] { Disturb(); });
    for (uint32_t faults = time_.Pick(6); faults > 0; --faults) Sometime([this] { Harm(); });
    Settle();
  }

  // Only faults that no job may notice.
  void RunCalm() {
    AddNodes({});
    for (uint32_t jobs = 2 + time_.Pick(4); jobs > 0; --jobs) Sometime([this] { Submit(RandomSpec()); });
    for (uint32_t steps = time_.Pick(6); steps > 0; --steps) Sometime([this] { StartSteps(); });
    // Far enough apart that their outages do not add up to a node's timeout.
    for (Millis when = 0s; when < kStormLength; when += 20s) {
      time_.At(when + time_.UpTo(5s), [this] { Disturb(); });
    }
    Settle();
    for (const auto& [id, job] : truth_.disk.jobs) {
      Expect(job.attempt().number() == 0 && job.state() == pb::JobState::SUCCEEDED, 6,
             "job {} was disturbed: {}", id, job.message());
    }
  }

  // One job and one fault, which must be named as the cause however the peers react.
  void RunSingleFault() {
    AddNodes({.shortest_run = 5min});
    pb::JobSpec spec;
    spec.set_on_node_lost("fail");
    AddRole(spec, "node", nodes_.size()).set_gpus(Node::kGpus);
    Submit(spec);
    time_.RunUntil(30s);
    Node& node = AnyNode();
    constexpr std::array kReasons = {pb::Reason::EXIT_CODE, pb::Reason::SIGNAL,    pb::Reason::NODE_LOST,
                                     pb::Reason::OOM,       pb::Reason::GPU_FAULT, pb::Reason::NODE_LOST};
    const uint32_t fault = time_.Pick(kReasons.size());
    if (time_.OneIn(2)) scheduler_.CrashSoon(time_.UpTo(60s));
    if (fault == kReasons.size() - 1) {
      node.Reboot(time_.UpTo(60s));
    } else {
      Expect(node.Inject(static_cast<Node::Fault>(fault)).has_value(), 9, "the job did not start");
    }
    // After a GPU's fault the job runs again, and its success clears the failure.
    while (!truth_.disk.jobs.at(1).has_failure() && time_.now() < 1h) time_.RunUntil(time_.now() + 10s);
    const pb::Failure failure = truth_.disk.jobs.at(1).failure();
    Settle();
    Expect(failure.reason() == kReasons.at(fault) && failure.node() == node.name(), 7,
           "fault {} on {} was reported as: {}", fault, node.name(), failure.message());
  }

  [[nodiscard]] size_t digest() const { return scheduler_.digest(); }

 private:
  void Sometime(std::function<void()> task) { time_.At(time_.UpTo(kStormLength), std::move(task)); }
  Node& AnyNode() { return nodes_[time_.Pick(nodes_.size())]; }
  uint64_t AnyJob() { return 1 + time_.Pick(std::max<uint64_t>(truth_.disk.cluster.last_job(), 1)); }

  void AddNodes(Node::Habits habits) {
    habits.on_death = [this](const std::string& attempt_uid) {
      for (Node& node : nodes_) node.OnPeerDeath(attempt_uid);
    };
    for (uint32_t count = 3 + time_.Pick(2); count > 0; --count) {
      nodes_.emplace_back(time_, truth_, scheduler_, Format("n{}", nodes_.size()), habits);
    }
  }

  pb::RoleSpec& AddRole(pb::JobSpec& spec, const std::string& name, uint32_t replicas) {
    pb::RoleSpec& role = *spec.add_roles();
    role.set_name(name);
    role.set_replicas(replicas);
    role.set_procs(1 + time_.Pick(2));
    role.set_cpus(1);
    role.add_command("train");
    return role;
  }

  // Each fits on three idle nodes.
  pb::JobSpec RandomSpec() {
    pb::JobSpec spec;
    spec.set_on_node_lost(std::array{"restart", "restart", "wait", "fail"}.at(time_.Pick(4)));
    spec.set_max_restarts(time_.Pick(3));
    spec.set_priority(static_cast<int>(time_.Pick(2)));
    spec.set_project(time_.OneIn(2) ? "a" : "b");
    // The model nodes do not enforce it, so some jobs outrun it.
    spec.set_time_limit_s(30 * time_.Pick(3));
    spec.set_grace_s(time_.Pick(10));
    spec.set_linger_s(5 * time_.Pick(2));
    pb::RoleSpec& worker = AddRole(spec, "worker", 1 + time_.Pick(3));
    worker.set_spread(time_.OneIn(2));
    if (time_.OneIn(4)) {
      worker.set_min_replicas(worker.replicas());
      worker.set_max_replicas(worker.replicas() + 2);
    }
    worker.set_gpus(time_.Pick(Node::kGpus + 1));
    worker.set_cpus(1 + time_.Pick(Node::kCpus - 1));
    if (time_.OneIn(3)) {
      time_.OneIn(2) ? AddRole(spec, "chief", 1).set_leader(true)
                     : AddRole(spec, "helper", 1).set_service(true);
    }
    return spec;
  }

  // Makes some of them preemptible or arrays, and lets some wait for a job that exists.
  pb::JobSpec Entangled(pb::JobSpec spec) {
    spec.set_preemptible(time_.OneIn(2));
    if (time_.OneIn(4)) spec.set_array(Format("1-{}%{}", 1 + time_.Pick(3), time_.Pick(3)));
    const auto other = truth_.disk.jobs.find(AnyJob());
    if (other == truth_.disk.jobs.end() || time_.OneIn(2)) return spec;
    spec.set_dependency(Format("{}:{}", std::array{"afterok", "afterany", "afternotok"}.at(time_.Pick(3)),
                               core::LabelOf(other->second)));
    spec.set_cancel_if_dependency_fails(true);
    return spec;
  }

  // Several at once, so that some must wait.
  void StartSteps() {
    const uint64_t id = AnyJob();
    for (uint32_t count = 1 + time_.Pick(3); count > 0; --count) {
      core::StartStep start{id};
      start.step.set_kind(pb::Step::SRUN);
      start.step.set_kill_on_bad_exit(time_.OneIn(2));
      pb::StepShape& shape = *start.step.mutable_shape();
      shape.set_nodes(1 + time_.Pick(2));
      shape.set_tasks(shape.nodes() + time_.Pick(2));
      shape.set_exact(time_.OneIn(2));
      Ask([start] { return start; });
    }
    if (time_.OneIn(3))
      time_.After(time_.UpTo(time_.OneIn(2) ? 5ms : 5s),
                  [this, id] { Ask([id] { return core::SignalStep{id, 0, 1, 0}; }); });
  }

  // Sends it until it is answered, at times twice at once. `input` is made afresh each time, as the server
  // attaches the record that its store has then.
  void Ask(
      const std::function<std::optional<core::Input>()>& input,
      const Scheduler::Answer& answer = [](const auto&) {}) {
    const std::string key = std::to_string(++last_key_);
    unanswered_.insert(key);
    Retry(key, input, answer);
  }

  void Retry(const std::string& key, const std::function<std::optional<core::Input>()>& input,
             const Scheduler::Answer& answer) {
    const std::optional<core::Input> request = input();
    if (!request) unanswered_.erase(key);
    if (!unanswered_.contains(key)) return;
    scheduler_.Request(key, *request, [this, key, answer](const Result<uint64_t>& outcome) {
      // The answer itself may be lost.
      if (time_.OneIn(5)) return;
      unanswered_.erase(key);
      answer(outcome);
    });
    time_.After(time_.OneIn(5) ? 0ms : 2s, [this, key, input, answer] { Retry(key, input, answer); });
  }

  void Submit(pb::JobSpec spec) {
    spec.set_name(Format("job{}", last_key_));
    spec.set_wait_for_nodes(true);
    ++submitted_;
    const auto input = [this, spec, user = time_.OneIn(2) ? "one" : "two"] {
      core::Submit submit{.user = user, .spec = spec, .payload = {}, .any_priority = true};
      const std::string label = spec.dependency().substr(spec.dependency().find(':') + 1);
      for (const auto& [id, job] : truth_.disk.jobs) {
        if (core::LabelOf(job) == label) submit.awaited.push_back(job);
      }
      if (submit.awaited.empty()) submit.spec.clear_dependency();
      return submit;
    };
    Ask(input, [this, name = spec.name()](const Result<uint64_t>& id) {
      Expect(id.ok(), 9, "{} was refused", name);
      Expect(truth_.disk.removed.contains(*id) ||
                 (truth_.disk.jobs.contains(*id) && truth_.disk.jobs.at(*id).spec().name() == name),
             1, "{} was acknowledged, but is not in the store", name);
      if (hasty_ && time_.OneIn(4)) {
        time_.After(time_.UpTo(30ms), [this, job = *id] { CancelAmidReconnects(job); });
      }
    });
  }

  // Orders that are sent again then share a batch with the cancellation.
  void CancelAmidReconnects(uint64_t job) {
    for (Node& node : nodes_) node.Reconnect();
    time_.After(time_.UpTo(50ms), [this, job] { Ask([job] { return core::Cancel{job}; }); });
  }

  [[nodiscard]] core::Requeue ToRequeue(const pb::JobRecord& job, bool hold) const {
    core::Requeue requeue{job, hold};
    for (const auto& [id, other] : truth_.disk.jobs) {
      if (id == job.array()) requeue.array = other;
      requeue.awaited.push_back(other);
    }
    return requeue;
  }

  void Interfere() {
    const uint64_t id = AnyJob();
    const std::string node = AnyNode().name();
    Ask([this, id, node, kind = time_.Pick(10), flag = time_.OneIn(2)]() -> std::optional<core::Input> {
      const auto job = truth_.disk.jobs.find(id);
      if (job == truth_.disk.jobs.end()) return std::nullopt;
      switch (kind) {
        case 0:
          return core::Cancel{id};
        case 1:
          return core::Remove{job->second};
        case 2:
          return ToRequeue(job->second, flag);
        case 3:
          return core::SetHeld{id, true};
        case 4:
          return core::SendSignal{id, 10};
        case 5:
          return core::Expire{job->second};
        case 6:
          return core::Drain{node, "", flag, {node + "-gpu0"}};
        case 7:
          return core::Detach{id, flag ? 2U : 3U};
        case 8:
          return core::Amend{.job = job->second.array() != 0 ? job->second.array() : id,
                             .priority = flag ? 2 : -1,
                             .by_admin = true};
        default:
          return core::Drain{node, "", flag};
      }
    });
  }

  void Disturb() {
    const Millis jump = time_.UpTo(20h) - 10h;
    switch (time_.Pick(6)) {
      case 0:
      case 1:
        return scheduler_.CrashSoon(time_.UpTo(time_.OneIn(4) ? 3min : 1s));
      case 2:
        return AnyNode().RestartAgent(time_.UpTo(5s));
      case 3:
        return scheduler_.JumpClock(jump);
      case 4:
        return AnyNode().JumpClock(jump);
      default:
        for (int round = 0; round < 12; ++round) {
          time_.After(time_.UpTo(2s), [this] { AnyNode().Reconnect(); });
        }
    }
  }

  void Harm() {
    Node& node = AnyNode();
    const Millis length = time_.UpTo(time_.OneIn(3) ? 2min : 30s);
    switch (time_.Pick(9)) {
      case 0:
        return node.Cut(true, time_.OneIn(2), length);
      case 1:
        return node.Cut(false, true, length);
      case 2:
        return node.Reboot(length);
      case 3:
        return node.RestartAgent(length);
      case 4:
        return node.MakeUnkillable(2 * length);
      case 5:
        return node.FillDisk(length);
      case 6:
        return void(node.Inject(static_cast<Node::Fault>(time_.Pick(5))));
      case 7:
        return Replace(node);
      default:
        for (Node& each : nodes_) each.Cut(true, true, length);
    }
  }

  // The administrator removes a node that is off, and it joins again afterwards.
  void Replace(Node& node) {
    node.Reboot(60s);
    time_.After(2s + time_.UpTo(30s), [this, &node] {
      Ask([&node]() -> std::optional<core::Input> {
        return node.is_powered() ? std::nullopt : std::optional(core::RemoveNode{node.name()});
      });
    });
  }

  [[nodiscard]] bool IsQuiet() const {
    if (!scheduler_.is_up() || !unanswered_.empty() || !std::ranges::all_of(nodes_, &Node::is_empty)) {
      return false;
    }
    const core::State& state = scheduler_.state();
    const auto is_ready = [](const auto& entry) {
      return entry.second.standing == policy::Host::Standing::kReady;
    };
    return state.jobs.empty() && state.nodes.size() == nodes_.size() &&
           std::ranges::all_of(state.supply.hosts, is_ready) && state.changed_jobs.empty() &&
           state.changed_nodes.empty();
  }

  void Settle() {
    time_.RunUntil(std::max(time_.now(), kStormLength + 5s));
    for (const Millis limit = time_.now() + 2h; !IsQuiet() && time_.now() < limit;
         time_.RunUntil(time_.now() + 10s)) {
      for (const auto& [id, job] : truth_.disk.jobs) {
        if (job.held() && !job.has_ended_at()) Ask([number = id] { return core::SetHeld{number, false}; });
      }
      for (const auto& [name, node] : truth_.disk.nodes) {
        const auto is_out = [](const auto& gpu) { return !gpu.second.outage().empty(); };
        if (node.drained() || std::ranges::any_of(node.gpus(), is_out)) {
          Ask([drained = name] { return core::ResumeNode{drained}; });
        }
      }
    }
    Expect(scheduler_.is_up(), 9, "the scheduler is down");
    CheckAtRest(truth_, scheduler_.state());
    Expect(IsQuiet(), 9, "a node keeps a replica, or is not ready");
    const size_t jobs =
        truth_.disk.removed.size() - truth_.disk.removed_elements +
        std::ranges::count_if(truth_.disk.jobs, [](const auto& entry) { return entry.second.array() == 0; });
    Expect(jobs == submitted_, 1, "{} submissions made {} jobs", submitted_, jobs);
  }

  Timeline time_;
  Truth truth_;
  Scheduler scheduler_;
  std::deque<Node> nodes_;
  std::set<std::string> unanswered_;
  uint64_t last_key_ = 0;
  size_t submitted_ = 0;
  // Users cancel jobs as they start.
  bool hasty_ = false;
};

}  // namespace

size_t Simulate(uint64_t seed, bool trace) {
  Simulation simulation(seed, trace);
  if (seed % 8 == 0) {
    simulation.RunCalm();
  } else if (seed % 8 == 1) {
    simulation.RunSingleFault();
  } else {
    simulation.RunStorm();
  }
  return simulation.digest();
}

}  // namespace muster::sim
