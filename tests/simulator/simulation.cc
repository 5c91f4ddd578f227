#include "tests/simulator/simulation.h"

#include <algorithm>
#include <deque>

#include "tests/simulator/invariants.h"
#include "tests/simulator/node.h"
#include "tests/simulator/users.h"

namespace muster::sim {
namespace {

using namespace std::chrono_literals;

constexpr Millis kStormLength = 60s;

// Production's defaults, but for what a site might set.
scheduler::Config ConfigFor(uint64_t seed, const std::string& dir) {
  static const scheduler::Config defaults = *scheduler::ReadConfig({});
  scheduler::Config config = defaults;
  config.state_dir = dir;
  config.disk_reserve_mib = 0;
  config.access.admins = {"one"};
  core::Settings& settings = config.core;
  settings.files_dir = dir + "/files";
  // Without a shared path, outputs are lost with their node.
  settings.shared_paths = {seed % 3 == 0 ? "/" : "/other"};
  // The largest job just fits, other than that of a single fault.
  if (seed % 5 < 3 && seed % 8 != 1)
    settings.rules.projects["*"].quota.milligpus = int64_t{3000} * Node::kGpus;
  if (seed % 5 < 2) settings.rules.users["*"].quota.jobs = 1 + static_cast<int64_t>(seed % 5);
  // The runs that check single faults count attempts.
  settings.resize_interval = seed % 8 < 2 ? 24h : 20s;
  // A small budget leaves work for the next batch, as a large cluster does.
  if (seed % 7 < 3) settings.plan_budget = 1 + seed % 7;
  if (seed % 8 >= 5) config.retention = {.jobs = 1 + seed % 3, .interval = 10s};
  return config;
}

// A restore is for a scheduler that runs alone.
bool HasStandby(uint64_t seed) { return seed % 16 != 2 && seed / 16 % 2 == 0; }

class Simulation {
 public:
  Simulation(uint64_t seed, const std::string& dir, bool trace)
      : time_(seed), scheduler_(time_, truth_, ConfigFor(seed, dir), HasStandby(seed), trace) {}

  // Every kind of fault and request at once.
  void RunStorm() {
    hasty_ = time_.OneIn(2);
    // Some must outlast a node's timeout, for attempts to overlap.
    AddNodes({.failing = 8, .shortest_run = time_.OneIn(2) ? 0s : 40s, .saves = true});
    if (time_.OneIn(3)) Sometime([this] { users_.SubmitExperiment(); });
    if (time_.OneIn(4)) Sometime([this] { users_.InterfereWithExperiment(); });
    for (uint32_t windows = time_.OneIn(2) ? time_.Pick(4) : 0; windows > 0; --windows)
      Sometime([this] { users_.Reserve(); });
    if (time_.OneIn(6)) Sometime([this] { users_.RebootNodes(); });
    for (uint32_t tokens = time_.Pick(4); tokens > 0; --tokens) Sometime([this] { users_.UseToken(); });
    Sometime([this] { scheduler_.CheckCopies(); });
    for (uint32_t jobs = 2 + time_.Pick(10); jobs > 0; --jobs)
      Sometime([this] { Submit(users_.Entangled(users_.RandomSpec())); });
    for (uint32_t steps = time_.Pick(12); steps > 0; --steps) Sometime([this] { users_.StartSteps(); });
    for (uint32_t requests = time_.Pick(6); requests > 0; --requests)
      Sometime([this] { users_.Interfere(AnyNode().name()); });
    for (uint32_t faults = time_.Pick(6); faults > 0; --faults) Sometime([this] { Disturb(); });
    for (uint32_t faults = time_.Pick(6); faults > 0; --faults) Sometime([this] { Harm(); });
    Settle();
  }

  // Only faults that no job may notice.
  void RunCalm() {
    AddNodes({.saves = true});
    if (time_.OneIn(2)) Sometime([this] { users_.SubmitExperiment(); });
    for (uint32_t jobs = 2 + time_.Pick(4); jobs > 0; --jobs)
      Sometime([this] { Submit(users_.RandomSpec()); });
    for (uint32_t steps = time_.Pick(6); steps > 0; --steps) Sometime([this] { users_.StartSteps(); });
    // Far enough apart that their outages do not add up to a node's timeout.
    for (Millis when = 0s; when < kStormLength; when += 20s) {
      time_.At(when + time_.UpTo(5s), [this] { Disturb(); });
    }
    Settle();
    for (const auto& [id, job] : truth_.disk.jobs) {
      Expect(job.attempt().number() == 0 && job.state() == pb::JobState::SUCCEEDED, 6,
             "job {} was disturbed: {}", id, job.message());
    }
    for (const auto& [key, trial] : truth_.disk.trials)
      Expect(trial.has_score(), 16, "trial {} has no score: {}", trial.number(), trial.message());
  }

  // One job and one fault, which must be named as the cause however the peers react.
  void RunSingleFault() {
    AddNodes({.shortest_run = 10min, .reports_activity = true});
    pb::JobSpec spec;
    spec.set_on_node_lost("fail");
    spec.set_hang_timeout_s(30);
    users_.AddRole(spec, "node", nodes_.size()).set_gpus(Node::kGpus);
    users_.Submit(spec);
    time_.RunUntil(30s);
    Node& node = AnyNode();
    // The first five go with Node::Fault.
    constexpr std::array kReasons = {pb::Reason::EXIT_CODE, pb::Reason::SIGNAL,    pb::Reason::NODE_LOST,
                                     pb::Reason::OOM,       pb::Reason::GPU_FAULT, pb::Reason::NODE_LOST,
                                     pb::Reason::HANG};
    const uint32_t fault = time_.Pick(kReasons.size());
    const pb::Reason::Value reason = kReasons.at(fault);
    if (time_.OneIn(2)) scheduler_.CrashSoon(time_.UpTo(60s));
    if (reason == pb::Reason::HANG) {
      truth_.hung_since = time_.now();
    } else if (fault == kReasons.size() - 2) {
      node.Reboot(time_.UpTo(60s));
    } else {
      Expect(node.Inject(static_cast<Node::Fault>(fault)).has_value(), 9, "the job did not start");
    }
    // After a GPU's fault the job runs again, and its success clears the failure.
    while (!truth_.disk.jobs.at(1).has_failure() && time_.now() < 1h) time_.RunUntil(time_.now() + 10s);
    const pb::Failure failure = truth_.disk.jobs.at(1).failure();
    Settle();
    Expect(failure.reason() == reason && (failure.node() == node.name() || reason == pb::Reason::HANG), 7,
           "fault {} on {} was reported as: {}", fault, node.name(), failure.message());
    Expect(reason != pb::Reason::EXIT_CODE || failure.exception() == Node::kException, 7,
           "the exception in the log is not named: {}", failure.message());
  }

  // The store goes back to a backup while jobs run, and while more have been submitted since.
  void RunRestore() {
    AddNodes({.failing = 8, .shortest_run = time_.OneIn(2) ? 0s : 40s});
    for (uint32_t jobs = 2 + time_.Pick(8); jobs > 0; --jobs)
      Sometime([this] { users_.Submit(users_.RandomSpec()); });
    for (uint32_t faults = time_.Pick(3); faults > 0; --faults) Sometime([this] { Disturb(); });
    const Millis backup_at = time_.UpTo(kStormLength / 2);
    time_.At(backup_at, [this] { scheduler_.BackUp(); });
    time_.At(backup_at + time_.UpTo(kStormLength / 2), [this] { scheduler_.Restore(time_.UpTo(30s)); });
    Settle();
  }

  [[nodiscard]] size_t digest() const { return scheduler_.digest(); }

 private:
  void Sometime(std::function<void()> task) { time_.At(time_.UpTo(kStormLength), std::move(task)); }
  Node& AnyNode() { return nodes_[time_.Pick(nodes_.size())]; }

  void AddNodes(Node::Habits habits) {
    habits.on_death = [this](const std::string& attempt_uid) {
      for (Node& node : nodes_) node.OnPeerDeath(attempt_uid);
    };
    for (uint32_t count = 3 + time_.Pick(2); count > 0; --count) {
      nodes_.emplace_back(time_, truth_, scheduler_, Format("n{}", nodes_.size()), habits);
    }
  }

  void Submit(pb::JobSpec spec) {
    users_.Submit(std::move(spec), time_.OneIn(4), [this](uint64_t job) {
      if (hasty_ && time_.OneIn(4)) time_.After(time_.UpTo(30ms), [this, job] { CancelAmidReconnects(job); });
    });
  }

  // Orders that are sent again then share a batch with the cancellation.
  void CancelAmidReconnects(uint64_t job) {
    for (Node& node : nodes_) node.Reconnect();
    time_.After(time_.UpTo(50ms), [this, job] { users_.Cancel(job); });
  }

  void Disturb() {
    const Millis jump = time_.UpTo(20h) - 10h;
    switch (time_.Pick(7)) {
      case 6:
        return AnyNode().Isolate(time_.UpTo(1s));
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
    // Either makes the other faults worse, and neither is one by itself.
    if (time_.OneIn(2)) node.Isolate(length);
    if (time_.OneIn(3)) node.CutFromSharedDisk(time_.UpTo(2 * length));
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
    time_.After(2s + time_.UpTo(30s),
                [this, &node] { users_.RemoveNode(node.name(), [&node] { return !node.is_powered(); }); });
  }

  [[nodiscard]] bool IsQuiet() const {
    if (!scheduler_.is_up() || !users_.is_idle() || !std::ranges::all_of(nodes_, &Node::is_empty)) {
      return false;
    }
    const auto runs = [](const auto& entry) { return !entry.second.has_ended_at(); };
    if (std::ranges::any_of(truth_.disk.experiments, runs)) return false;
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
      users_.LetAllRun();
      // A job without a time limit waits for ever behind a reservation that repeats.
      if (time_.now() > 4min) users_.RemoveReservations();
    }
    Expect(scheduler_.is_up(), 9, "the scheduler is down");
    CheckAtRest(truth_, scheduler_.state());
    Expect(IsQuiet(), 9, "a node keeps a replica or is not ready, or an experiment has not ended");
    // A restore forgets requests, so one that is sent again makes another job.
    if (!truth_.was_restored) users_.CheckSubmissions();
    users_.CheckTokens();
    AwaitRetention();
    scheduler_.CheckCopies();
  }

  void AwaitRetention() {
    const scheduler::RetentionLimits& limits = scheduler_.config().retention;
    if (limits.jobs >= truth_.known_jobs.size()) return;
    scheduler_.CancelCrash();
    time_.RunUntil(time_.now() + 3 * limits.interval);
    CheckNothingIsOverdue(truth_, limits.jobs);
  }

  Timeline time_;
  Truth truth_;
  Scheduler scheduler_;
  std::deque<Node> nodes_;
  Users users_{time_, truth_, scheduler_};
  // Users cancel jobs as they start.
  bool hasty_ = false;
};

}  // namespace

size_t Simulate(uint64_t seed, const std::string& dir, bool trace) {
  Simulation simulation(seed, dir, trace);
  if (seed % 8 == 0) {
    simulation.RunCalm();
  } else if (seed % 8 == 1) {
    simulation.RunSingleFault();
  } else if (seed % 16 == 2) {
    simulation.RunRestore();
  } else {
    simulation.RunStorm();
  }
  return simulation.digest();
}

}  // namespace muster::sim
