#include "scheduler/policy/policy.h"

#include <bit>
#include <random>

#include "common/base/format.h"
#include "scheduler/policy/forecast.h"
#include "scheduler/policy/suggestions.h"
#include "tests/unit/site.h"

namespace muster::policy {
namespace {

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
