#include "scheduler/policy/policy.h"

#include <bit>
#include <deque>
#include <random>

#include "common/base/format.h"
#include "scheduler/policy/forecast.h"
#include "scheduler/policy/suggestions.h"
#include "tests/support.h"

namespace muster::policy {
namespace {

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

TEST(FairShare, FloodsEndAtTheirSharesWhateverTheirShapes) {
  for (const double share : {1.0, 3.0, 0.25}) {
    for (const Wish& other : {Wish{}, Wish{.gpus = 4, .length = 5h}, Wish{.length = 20min, .limit = 30min}}) {
      Site site(2, {.users = {{"b", {.share = share}}}});
      for (int count = 0; count < 8000; ++count) site.Submit({.length = 2h, .limit = 3h});
      site.Pass(24h);
      Wish wish = other;
      wish.user = "b";
      for (int count = 0; count < 16 * 340h / (wish.length * wish.gpus); ++count) site.Submit(wish);
      site.Pass(14 * 24h);
      EXPECT_NEAR(site.used["b"] / (site.used["a"] + site.used["b"]), share / (1 + share), 0.05)
          << share << " " << other.length.count();
    }
  }
}

TEST(FairShare, AProjectGainsNothingByHavingMoreUsers) {
  Site site(2);
  for (int count = 0; count < 1000; ++count) {
    site.Submit({.user = "a", .project = "small"});
    for (const char* user : {"b", "c", "d"}) site.Submit({.user = user, .project = "large"});
  }
  site.Pass(60h);
  EXPECT_NEAR(site.used["a"] / (16 * 60), 0.5, 0.02);
  for (const char* user : {"b", "c", "d"}) EXPECT_NEAR(site.used[user] / (16 * 60), 0.5 / 3, 0.02);
}

TEST(FairShare, ANewcomerIsNextEvenWhereTheFloodIsSmallBesideThePast) {
  Site site(1);
  site.policy.Charge({"default", "gone"}, 1e9, site.now, site.now);
  for (int count = 0; count < 1000; ++count) site.Submit({.length = 10min, .limit = 10min});
  site.Pass(5min);
  const uint64_t first = site.Submit({.user = "new"});
  site.Pass(5min);
  EXPECT_TRUE(site.HasStarted(first));
}

TEST(FairShare, ShortJobsGainNoMoreThanTheirUsersShare) {
  Site site(4, {.users = {{"b", {.share = 0.1}}}});
  for (int count = 0; count < 2000; ++count) site.Submit({.length = 8h, .limit = 8h});
  for (int count = 0; count < 20'000; ++count) site.Submit({.length = 30min, .limit = 30min, .user = "b"});
  site.Pass(14 * 24h);
  EXPECT_NEAR(site.used["b"] / (site.used["a"] + site.used["b"]), 0.1 / 1.1, 0.02);
}

TEST(FairShare, AHeavyUserWithTheOldestJobKeepsHalfAShare) {
  Site site(2);
  site.policy.Charge({"default", "a"}, 1e9, site.now, site.now);
  for (int count = 0; count < 1000; ++count) site.Submit({});
  for (int count = 0; count < 1000; ++count) site.Submit({.user = "b"});
  site.Pass(41h);
  EXPECT_NEAR((site.used["a"] - 16) / (16 * 40), 0.25, 0.07);
}

TEST(Overtaking, ShortJobsGoFirstOnTheirPartOfTheNodes) {
  Site site(2, {.short_job_share = 0.25});
  for (int count = 0; count < 32; ++count) site.Submit({.length = 24h, .limit = 24h});
  for (int count = 0; count < 10; ++count) site.Submit({.limit = 1h});
  site.Pass(24h);
  const auto started = [&](uint64_t from, uint64_t to) {
    return std::count_if(site.jobs.begin() + from, site.jobs.begin() + to,
                         [](const Site::Job& job) { return job.started != kNever; });
  };
  EXPECT_EQ(started(32, 42), 4);
  EXPECT_EQ(started(16, 32), 12);
}

// Whatever the time scale, the last long job starts no later than it would on three quarters of the GPUs.
TEST(Overtaking, AFloodOfShortJobsTakesNoMoreThanItsPart) {
  for (const Millis length : {Millis(1h), Millis(24h), Millis(30 * 24h)}) {
    Site site(2, {.short_job_share = 0.25});
    uint64_t last = 0;
    for (int count = 0; count < 16 + 10 * 12; ++count)
      last = site.Submit({.length = length, .limit = length});
    for (int count = 0; count < 5000; ++count) site.Submit({.length = length / 20, .limit = length / 20});
    site.Pass(10 * length);
    EXPECT_TRUE(site.HasStarted(last)) << length.count();
    EXPECT_GT(site.jobs[last].started, site.jobs[0].started + 8 * length);
  }
}

TEST(Overtaking, OnOneSlotAJobIsPassedForAQuarterOfItsLength) {
  Site site(0, {.short_job_share = 0.25});
  site.AddNode(1);
  site.Submit({.limit = 1h});
  const uint64_t job = site.Submit({.length = 20h, .limit = 20h});
  for (int count = 0; count < 100; ++count) site.Submit({.limit = 1h});
  site.Pass(100h);
  EXPECT_EQ(site.jobs[job].started, site.jobs[0].started + 5h);
}

// The jobs of the stream are expected to take a minute, and run to their limit.
TEST(Overtaking, WrongGuessesDelayAGangByOneTimeLimitAtMost) {
  for (uint32_t nodes = 1; nodes <= 4; ++nodes) {
    Site site(4);
    site.Submit({.length = 1min, .limit = 10h});
    site.Pass(1min);
    for (int count = 0; count < 32; ++count, site.Pass(1min)) site.Submit({.length = 2h, .limit = 2h});
    const uint64_t gang = site.Submit({.nodes = nodes, .gpus = 8, .length = 8h, .limit = 8h});
    for (int count = 0; count < 1000; ++count) site.Submit({.length = 10h, .limit = 10h});
    site.Pass(8h / 8 + 10h);
    EXPECT_TRUE(site.HasStarted(gang)) << nodes;
  }
}

TEST(Overtaking, AShortJobThatCannotStartSoonKeepsNobodyWaiting) {
  Site site(1);
  site.Submit({.length = 40h, .limit = 40h});
  site.Submit({.gpus = 7, .limit = 1h});
  const uint64_t job = site.Submit({.length = 4h, .limit = 4h});
  site.Submit({.gpus = 8, .length = 30min, .limit = 30min});
  site.Pass(1h);
  EXPECT_TRUE(site.HasStarted(job));
}

TEST(Overtaking, AGuessAloneDoesNotPutALongerLimitInTheWayOfAGang) {
  Site site(1);
  site.Submit({.gpus = 8, .length = 1min, .limit = 30 * 24h});
  site.Pass(1min);
  site.Submit({.gpus = 8, .limit = 1h});
  const uint64_t job = site.Submit({.gpus = 8, .length = 24h, .limit = 24h});
  site.Submit({.gpus = 8, .length = 30 * 24h, .limit = 30 * 24h});
  site.Pass(1h);
  EXPECT_TRUE(site.HasStarted(job));
}

TEST(RunTimes, ANameTellsShortJobsFromLongOnesWithTheSameLimit) {
  for (const bool learns : {true, false}) {
    Site site(0, {.learn_run_times = learns});
    site.AddNode(1);
    site.Submit({.length = 20h, .limit = 48h, .name = "train-1"});
    site.Submit({.length = 10min, .limit = 48h, .name = "eval-1"});
    site.Pass(21h);
    site.Submit({.length = 1h, .limit = 1h});
    const uint64_t train = site.Submit({.length = 20h, .limit = 48h, .name = "train-2"});
    const uint64_t eval = site.Submit({.length = 10min, .limit = 48h, .name = "eval-27"});
    const Forecast forecast = Foresee(site.policy.queue_state(), site.supply, site.now);
    EXPECT_EQ(forecast.starts.at(train), site.now + (learns ? 1h + 10min : 1h));
    site.Pass(1h);
    EXPECT_EQ(site.HasStarted(eval), learns);
    EXPECT_EQ(site.HasStarted(train), !learns);
  }
}

TEST(RunTimes, AGuessLetsNoJobOntoNodesThatAreKept) {
  Site site(1);
  site.Submit({.length = 1min, .limit = 10h});
  site.Pass(1min);
  site.Submit({.length = 2h, .limit = 2h});
  site.Submit({.gpus = 8, .limit = 24h});
  EXPECT_FALSE(site.HasStarted(site.Submit({.length = 10h, .limit = 10h})));
}

TEST(RunTimes, OnlyTheNewestKindsAreKept) {
  RunTimes run_times;
  for (size_t kind = 0; kind <= RunTimes::kMaxKinds; ++kind) run_times.Learn({kind, kind}, 5min);
  EXPECT_EQ(run_times.Expect({0, 0}, 1h), 1h);
  EXPECT_EQ(run_times.Expect({RunTimes::kMaxKinds, 0}, 1h), 5min);
  EXPECT_EQ(run_times.Expect({RunTimes::kMaxKinds, 0}, 2min), 2min);
}

TEST(Backfill, AStreamOfBriefJobsDelaysAGangNoLongerThanTheRunningOnes) {
  for (const Millis limit : {0s, 10s}) {
    for (const Millis gangs_limit : {0s, 60s}) {
      Site site(1);
      for (int second = 0; second < 8; ++second, site.Pass(1s)) site.Submit({.length = 10s, .limit = limit});
      const uint64_t gang = site.Submit({.gpus = 8, .length = 1s, .limit = gangs_limit});
      for (int second = 0; second < 20; ++second, site.Pass(1s)) site.Submit({.length = 10s, .limit = limit});
      EXPECT_EQ(site.jobs[gang].started, site.jobs[gang - 1].started + 10s);
    }
  }
}

TEST(Backfill, OnlyWhatCannotDelayTheFirstInLineGoesAhead) {
  Site site(3);
  site.Submit({.gpus = 8, .length = 10h, .limit = 10h});
  site.Submit({.gpus = 6, .length = 20h, .limit = 20h});
  const uint64_t gang = site.Submit({.nodes = 2, .gpus = 8, .limit = 1h});
  EXPECT_EQ(site.NodesOf(site.Submit({.gpus = 2, .length = 50h})), "n1");
  EXPECT_FALSE(site.HasStarted(site.Submit({.limit = 11h})));
  EXPECT_EQ(site.NodesOf(site.Submit({.length = 9h, .limit = 9h})), "n2");
  site.Pass(10h);
  EXPECT_TRUE(site.HasStarted(gang));
}

// The stream's user has always had less, and one job of it never ends.
TEST(Backfill, NoGangStarvesWithoutLimits) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Site site(4);
    site.Submit({.length = 100'000h});
    const auto stream = [&] {
      while (site.policy.queue_state().waiting() < 4) site.Submit({.length = 1min * (1 + random() % 600)});
      site.Pass(10min);
    };
    for (int step = 0; step < 300; ++step) stream();
    const uint64_t gang = site.Submit({.nodes = 2 + seed % 2, .gpus = 8});
    for (int step = 0; step < 6 * 24 && !site.HasStarted(gang); ++step) stream();
    EXPECT_TRUE(site.HasStarted(gang)) << seed;
  }
}

TEST(Backfill, GangsForDifferentNodesEachHaveAReservation) {
  Site site(0);
  site.AddNode(8, {{"kind", "old"}});
  site.AddNode(8, {{"kind", "new"}});
  site.Submit({.length = 1000h, .constraint = "old"});
  site.Submit({.constraint = "new"});
  site.Submit({.gpus = 8, .constraint = "old"});
  const uint64_t second = site.Submit({.gpus = 8, .constraint = "new"});
  EXPECT_FALSE(site.HasStarted(site.Submit({.length = 5h})));
  site.Pass(1h);
  EXPECT_TRUE(site.HasStarted(second));
}

TEST(Quotas, ALargeJobIsNotStarvedWithinItsQuotaAndBlocksNobodyElse) {
  Site site(4, {.users = {{"a", {.quota = {8000, kNoLimit, kNoLimit}}}}});
  for (int hour = 0; hour < 4; ++hour, site.Pass(1h)) site.Submit({.length = 5h});
  const uint64_t large = site.Submit({.gpus = 8});
  EXPECT_EQ(site.policy.WhyWaits(large).reason, pb::Reason::QUOTA);
  EXPECT_TRUE(site.HasStarted(site.Submit({.nodes = 3, .gpus = 8, .user = "b"})));
  for (int hour = 0; hour < 4; ++hour, site.Pass(1h))
    EXPECT_FALSE(site.HasStarted(site.Submit({.length = 5h})));
  EXPECT_TRUE(site.HasStarted(large));
}

TEST(Quotas, WhatIsBorrowedIsTakenBackAndNoMore) {
  Site site(1, {.projects = {{"*", {.quota = {4000, kNoLimit, kNoLimit}}}}});
  for (int count = 0; count < 8; ++count, site.Pass(1min))
    site.Submit({.project = "x", .priority = 9, .preemptible = true});
  for (int count = 0; count < 8; ++count) site.Submit({.project = "y", .preemptible = true});
  EXPECT_THAT(site.Victims(), testing::ElementsAre(4, 5, 6, 7));
}

TEST(Preemption, OnlyALowerTierThatAllowsItGivesWay) {
  Site site(2);
  site.Submit({.gpus = 8, .priority = -5});
  site.Submit({.gpus = 8, .priority = 1, .preemptible = true});
  EXPECT_FALSE(site.HasStarted(site.Submit({})));
  EXPECT_FALSE(site.HasStarted(site.Submit({.priority = 1, .preemptible = true})));
  EXPECT_FALSE(site.HasStarted(site.Submit({.nodes = 2, .gpus = 8, .priority = -1})));
  EXPECT_THAT(site.Victims(), testing::IsEmpty());
  EXPECT_TRUE(site.HasStarted(site.Submit({.priority = 1})));
  EXPECT_THAT(site.Victims(), testing::ElementsAre(1));
}

TEST(Preemption, OneGangIsFewerThanTwoJobsAndACheckpointCounts) {
  Site site(5);
  const uint64_t gang = site.Submit({.nodes = 2, .gpus = 8, .length = 9h, .preemptible = true});
  for (int count = 0; count < 3; ++count, site.Pass(1h))
    site.Submit({.gpus = 8, .length = 9h, .preemptible = true});
  site.Submit({.nodes = 2, .gpus = 8});
  site.Checkpoint(1);
  site.Submit({.gpus = 8});
  EXPECT_THAT(site.Victims(), testing::ElementsAre(gang, 1));
}

TEST(Preemption, ForOneReplicaNoOtherSetOfVictimsIsBetter) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    Site site(2);
    for (uint32_t free = 16; free > 0; site.Pass(1min * (1 + random() % 60))) {
      const auto most = std::max(site.supply.hosts["n0"].free_cpus, site.supply.hosts["n1"].free_cpus) / 4;
      const auto gpus = static_cast<uint32_t>(1 + random() % std::min<int64_t>(most, 4));
      site.Submit({.gpus = gpus, .length = 100h, .preemptible = true});
      free -= gpus;
    }
    const auto needed = static_cast<uint32_t>(1 + random() % 8);
    std::vector<int64_t> losses;
    losses.reserve(site.jobs.size());
    for (const Site::Job& job : site.jobs) losses.push_back(job.wish.gpus * (site.now - job.started).count());
    std::pair<size_t, int64_t> best = {SIZE_MAX, 0};
    for (uint32_t set = 0; set < 1U << losses.size(); ++set) {
      std::map<std::string, uint32_t> freed;
      int64_t loss = 0;
      for (size_t id = 0; id < losses.size(); ++id) {
        if ((set >> id & 1) == 0) continue;
        freed[site.NodesOf(id)] += site.jobs[id].wish.gpus;
        loss += losses[id];
      }
      if (std::max(freed["n0"], freed["n1"]) >= needed) best = std::min(best, {std::popcount(set), loss});
    }
    ASSERT_TRUE(site.HasStarted(site.Submit({.gpus = needed})));
    int64_t loss = 0;
    for (const uint64_t victim : site.Victims()) loss += losses[victim];
    EXPECT_EQ(site.Victims().size(), best.first) << seed;
    EXPECT_EQ(loss, best.second) << seed;
  }
}

TEST(Racks, AGangTakesTheTightestThatHoldsItOrElseTheFewest) {
  Site site(0);
  for (const char* rack : {"a", "b", "c", "a", "b", "a"}) site.AddNode(8, {{"rack", rack}});
  EXPECT_EQ(site.NodesOf(site.Submit({.gpus = 8})), "n2");
  EXPECT_EQ(site.NodesOf(site.Submit({.nodes = 2, .gpus = 8})), "n1n4");
  site.Pass(1h);
  EXPECT_EQ(site.NodesOf(site.Submit({.nodes = 5, .gpus = 8})), "n0n3n5n1n4");
}

TEST(Racks, AGangWaitsForOneIfTheRulesSaySo) {
  Site site(0, {.topology_wait = 2h});
  for (const char* rack : {"a", "b", "a", "b"}) site.AddNode(8, {{"rack", rack}});
  site.Submit({.gpus = 8, .constraint = "a"});
  site.Submit({.gpus = 8, .length = 9h, .constraint = "b"});
  const uint64_t gang = site.Submit({.nodes = 2, .gpus = 8});
  EXPECT_EQ(Foresee(site.policy.queue_state(), site.supply, site.now).starts.at(gang), site.now + 2h);
  site.Pass(1h);
  EXPECT_EQ(site.NodesOf(gang), "n0n2");
}

TEST(CpuJobs, GoWhereTheyStrandNoGpu) {
  Site site(2, {.keep_cpus_per_gpu = 1});
  site.AddNode(0, {}, 4);
  site.Submit({.gpus = 7});
  site.Submit({.gpus = 4, .cpus = 4});
  const Wish wish{.gpus = 0, .cpus = 4};
  for (const char* node : {"n2", "n1", "n1", "n1", "n1", "n1", "n1", ""})
    EXPECT_EQ(site.NodesOf(site.Submit(wish)), node);
}

Wish RandomWish(std::mt19937& random) {
  const Millis length = 1h * (1 + random() % 30);
  return {.nodes = static_cast<uint32_t>(1 + random() % 3 / 2),
          .gpus = 1U << random() % 4,
          .length = length,
          .limit = length,
          .user = random() % 2 == 0 ? "a" : "b"};
}

TEST(Forecast, IsWhatHappensWhenJobsRunToTheirLimits) {
  size_t foreseen = 0;
  for (uint32_t seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Site site(3, {.users = {{"a", {.quota = {16000, kNoLimit, kNoLimit}}}}});
    for (int count = 0; count < 30; ++count, site.Pass(7min)) site.Submit(RandomWish(random));
    const Forecast forecast = Foresee(site.policy.queue_state(), site.supply, site.now);
    EXPECT_EQ(forecast.starts.size(), site.policy.queue_state().waiting());
    site.Pass(1000h);
    for (const auto& [job, start] : forecast.starts)
      EXPECT_EQ(site.jobs[job].started.count(), start.count()) << seed;
    foreseen += forecast.starts.size();
  }
  EXPECT_GT(foreseen, 200);
}

TEST(Suggestions, StartAtOnce) {
  int made = 0;
  for (uint32_t seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    Site site(3);
    uint64_t job = 0;
    for (int count = 0; count < 8; ++count) job = site.Submit(RandomWish(random));
    if (site.HasStarted(job)) continue;
    pb::Explanation explanation;
    Suggest(site.policy.queue_state(), site.supply, job, {site.jobs[job].wish.user}, site.now, explanation);
    if (explanation.suggestions().empty()) continue;
    const auto& options =
        explanation.suggestions(static_cast<int>(random() % explanation.suggestions_size())).options();
    Wish wish = site.jobs[job].wish;
    wish.preemptible = options[0] == "--preemptible";
    if (options[0] == "--time") wish.limit = *ParseDuration(options[1]);
    if (options[0] == "--nodes") {
      wish.nodes = std::stoi(options[1]);
      wish.gpus = std::stoi(options[3]);
    }
    EXPECT_TRUE(site.HasStarted(site.Submit(wish))) << seed << explanation.DebugString();
    ++made;
  }
  EXPECT_GT(made, 20);
}

}  // namespace
}  // namespace muster::policy
