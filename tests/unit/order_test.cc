// Whose job goes next: fair share, overtaking, and the run times that both go by.
#include "scheduler/policy/forecast.h"
#include "tests/unit/site.h"

namespace muster::policy {
namespace {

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

}  // namespace
}  // namespace muster::policy
