#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "scheduler/tuning/suggest.h"
#include "tests/unit/experiment.h"

namespace muster::tuning {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Values = std::vector<std::string>;

const Values kModelling = {"tpe", "multivariate-tpe", "cmaes", "gp"};

struct SshRun {
  std::vector<Values> tried;
  std::vector<Observation> history;

  [[nodiscard]] double best() const { return std::ranges::min(history, {}, &Observation::loss).loss; }
};

// Each trial ends when `parallel` have started since. A loss that is not finite is a failure.
SshRun Explore(const std::string& keys, size_t trials, const std::function<double(const Values&)>& loss_of,
               size_t parallel = 1) {
  const pb::Search search = *SearchOf(keys);
  SshRun run;
  for (size_t next = 0; next + 1 < trials + parallel; ++next) {
    if (next < trials) {
      const Suggestion suggestion = Suggest(search, run.history);
      run.tried.push_back(suggestion.values);
      run.history.push_back({.point = suggestion.point, .lineage = suggestion.lineage});
    }
    if (next + 1 < parallel) continue;
    Observation& ended = run.history[next + 1 - parallel];
    ended.loss = loss_of(run.tried[next + 1 - parallel]);
    ended.fate = std::isfinite(ended.loss) ? Observation::Fate::kScored : Observation::Fate::kFailed;
    ended.finish_order = static_cast<uint32_t>(next + 2 - parallel);
  }
  return run;
}

double Flat(const Values&) { return 0; }

std::vector<double> SortedDraws(const std::string& range) {
  std::vector<double> numbers;
  for (const Values& values : Explore("algorithm: sobol, parameters: {x: " + range + "}", 512, Flat).tried)
    numbers.push_back(std::stod(values[0]));
  std::ranges::sort(numbers);
  return numbers;
}

TEST(Searching, DrawsFromEachDistribution) {
  // The median, and one stddev above the mean.
  for (const auto& [range, median, upper] : std::vector<std::tuple<std::string, double, double>>{
           {"{min: 10, max: 20}", 15, 18.41},
           {"{min: 1e-4, max: 1, log: true}", 0.01, 0.232},
           {"{mean: 5, stddev: 2}", 5, 7},
           {"{min: 0, max: 6, distribution: normal}", 3, 4},
           {"{mean: 1, stddev: 1, distribution: log_normal}", std::exp(1), std::exp(2)},
           {"{min: 1, max: 100000, type: int}", 50'000, 84'130}}) {
    const std::vector<double> numbers = SortedDraws(range);
    EXPECT_NEAR(numbers[256] / median, 1, 0.03) << range;
    EXPECT_NEAR(numbers[430] / upper, 1, 0.03) << range;
  }
}

TEST(Searching, AGridHasEachCombinationOnceAndRoundNumbers) {
  const std::string keys =
      "algorithm: grid, parameters: {a: [x, '007'], c: fixed, b: {min: -0.1, max: 0.35, step: 0.1}}";
  Values tried;
  for (const Values& values : Explore(keys, SearchOf(keys)->max_trials(), Flat).tried)
    tried.push_back(Join(values, " "));
  EXPECT_THAT(
      tried, ElementsAre("x fixed -0.1", "x fixed 0", "x fixed 0.1", "x fixed 0.2", "x fixed 0.3",
                         "007 fixed -0.1", "007 fixed 0", "007 fixed 0.1", "007 fixed 0.2", "007 fixed 0.3"));
}

TEST(Searching, RepeatsNothingUntilAllHasBeenTried) {
  for (const std::string algorithm : {"random", "sobol", "tpe", "multivariate-tpe", "cmaes", "gp"}) {
    const SshRun run = Explore(
        "parameters: {a: {min: 1, max: 4, type: int}, b: {min: 0, max: 1, step: 0.5}, c: [x, y]}, "
        "algorithm: " +
            algorithm,
        26, [](const Values& values) { return std::stod(values[0]); }, 3);
    EXPECT_EQ(std::set(run.tried.begin(), run.tried.begin() + 24).size(), 24) << algorithm;
    EXPECT_EQ(std::set(run.tried.begin(), run.tried.end()).size(), 24) << algorithm;
  }
}

// Rates above 0.1 diverge.
double Bowl(const Values& values) {
  const double rate = std::log10(std::stod(values[0]));
  return rate > -1 ? HUGE_VAL
                   : std::pow(rate + 2, 2) + std::pow(std::stod(values[1]) / 25 - 1, 2) +
                         (values[2] == "b" ? 0 : 1);
}

TEST(Searching, LearnsWithTrialsInFlightAndFailures) {
  const auto outcome = [](const std::string& algorithm) {
    std::vector<double> bests;
    int64_t late_failures = 0;
    for (int seed = 0; seed < 5; ++seed) {
      const SshRun run = Explore(Format("algorithm: {}, seed: {}, ", algorithm, seed) +
                                     "parameters: {lr: {min: 1e-6, max: 10, log: true}, n: {min: 0, max: "
                                     "100, type: int}, kind: [a, b, c]}",
                                 80, Bowl, 4);
      EXPECT_EQ(std::set(run.tried.begin(), run.tried.end()).size(), 80) << algorithm;
      bests.push_back(run.best());
      late_failures +=
          std::ranges::count(std::span(run.history).last(40), Observation::Fate::kFailed, &Observation::fate);
    }
    std::ranges::sort(bests);
    return std::pair(bests[2], late_failures);
  };
  const auto [random_best, random_failures] = outcome("random");
  for (const std::string& algorithm : kModelling) {
    const auto [best, failures] = outcome(algorithm);
    EXPECT_LT(best, random_best / 5) << algorithm;
    EXPECT_LT(failures, random_failures / 2) << algorithm;
  }
}

TEST(Searching, GoesOnWhateverTheScoresAreAndFollowsItsSeed) {
  const std::vector<std::function<double(const Values&)>> losses = {
      Flat, [](const Values&) { return HUGE_VAL; },
      [](const Values& values) { return std::stod(values[0]) > 0.5 ? 1.7e308 : -1.7e308; },
      [](const Values& values) { return std::stod(values[0]) * 1e-310; }};
  for (const std::string& algorithm : kModelling) {
    const std::string keys =
        "parameters: {a: {min: 0, max: 1}, b: {min: 0, max: 1}}, algorithm: " + algorithm;
    for (const auto& loss : losses) {
      const SshRun run = Explore(keys, 40, loss, 8);
      EXPECT_EQ(std::set(run.tried.begin(), run.tried.end()).size(), 40) << algorithm;
      for (const Values& values : run.tried) EXPECT_NEAR(std::stod(values[0]), 0.5, 0.5) << algorithm;
    }
    EXPECT_EQ(Explore(keys, 20, Flat).tried, Explore(keys, 20, Flat).tried);
    EXPECT_NE(Explore(keys, 20, Flat).tried, Explore(keys + ", seed: 1", 20, Flat).tried);
  }
}

TEST(Searching, HyperbandGivesMoreResourceToTheBest) {
  const SshRun run = Explore(
      "algorithm: {name: hyperband, resource: n}, parameters: {x: {min: 0, max: 1}, n: {min: 1, max: 9, "
      "type: int}}",
      60, [](const Values& values) { return std::stod(values[0]); }, 2);
  std::set<std::string> resources;
  std::vector<double> promoted;
  for (size_t trial = 0; trial < run.tried.size(); ++trial) {
    resources.insert(run.tried[trial][1]);
    const uint32_t parent = run.history[trial].lineage.parent;
    if (parent == 0) continue;
    EXPECT_THAT(run.tried[trial], ElementsAre(run.tried[parent - 1][0],
                                              std::to_string(3 * std::stoi(run.tried[parent - 1][1]))));
    promoted.push_back(run.history[trial].loss);
  }
  EXPECT_THAT(resources, ElementsAre("1", "3", "9"));
  ASSERT_GT(promoted.size(), 10);
  std::ranges::sort(promoted);
  EXPECT_LT(promoted[promoted.size() / 2], 0.3);
}

TEST(Searching, RefusesWhatItCannotTake) {
  const std::string one = "parameters: {a: {min: 0, max: 1}}, ";
  for (const auto& [keys, words] : std::vector<std::pair<std::string, std::string>>{
           {"parameters: {a: {min: 2, max: 1}}", "job:2: a: min 2 is above max 1"},
           {"parameters: {a: {min: 1, max: 1}}", "is empty"},
           {"parameters: {a: []}", "no values"},
           {"parameters: {a: {min: 0, max: 1, log: true}}", "a log scale cannot reach 0"},
           {"parameters: {a: {min: 0, max: 1.5, type: int}}", "no whole number"},
           {"parameters: {a: {min: 0, max: 1, step: 2}}", "wider than the range"},
           {"parameters: {a: {min: 0, max: .inf}}", "max"},
           {"parameters: {a: {min: 0, maxx: 1}}", "did you mean 'max'"},
           {"parameters: {a: [x, x]}", "listed twice"},
           {"parameters: {a: {mean: 0, stddev: 1, min: 9, max: 10}}", "over 4 stddev"},
           {"max_trials: 3", "no parameters"},
           {one + "algorithm: cmaes", "at least two"},
           {one + "algorithm: grid", "give it a step"},
           {"parameters: {a: [x, y]}, algorithm: grid, max_trials: 3", "only 2 points"},
           {one + "algorithm: pbt, early_stopping: asha", "drop early_stopping"},
           {one + "algorithm: {name: pbt, resource: a}", "one value for each generation"},
           {one + "algorithm: hyperband", "needs a resource"},
           {one + "algorithm: {name: tpe, gama: 1}", "did you mean 'gamma'"},
           {one + "early_stopping: {name: asha, factor: 1}", "from 2 to 100"},
           {one + "maximize: b", "already an objective"},
           {one + "max_trials: 10001", "10000"}}) {
    EXPECT_THAT(Outcome(SearchOf(keys)), HasSubstr(words)) << keys;
  }
}

}  // namespace
}  // namespace muster::tuning
