// Bayesian optimisation: the point at which a Gaussian process expects the most improvement.
#include <algorithm>
#include <array>
#include <map>
#include <numbers>

#include "scheduler/tuning/algorithms.h"
#include "scheduler/tuning/gp_model.h"

namespace muster::tuning {
namespace {

// The work grows with the cube of this.
constexpr size_t kMostModelled = 200;
constexpr size_t kMostInFlight = 100;

struct Model {
  GaussianProcess process;
  double best;
  double evidence;
};

// The better half, and an even sample of the rest.
std::vector<const Observation*> ChooseModelled(History history) {
  std::vector<const Observation*> ranked = Ranked(history);
  if (ranked.size() <= kMostModelled) return ranked;
  constexpr size_t kHalf = kMostModelled / 2;
  for (size_t i = 0; i < kHalf; ++i) ranked[kHalf + i] = ranked[kHalf + i * (ranked.size() - kHalf) / kHalf];
  ranked.resize(kMostModelled);
  return ranked;
}

// `gaps` are each trial's distance from the best loss. With a `knee`, those beyond it are compressed, so that
// a few trials that diverged do not hide the differences between the others.
Model Fit(const Space& space, const std::vector<Point>& points, Eigen::VectorXd gaps, double knee,
          const GaussianProcess::Settings& settings) {
  // So that the evidence of different knees can be compared.
  double log_slope = 0;
  for (double& gap : gaps) {
    if (knee == 0) break;
    log_slope -= std::log(knee + gap);
    gap = std::log1p(gap / knee);
  }
  const auto n = static_cast<double>(gaps.size());
  gaps.array() -= gaps.mean();
  const double deviation = std::max(gaps.norm() / std::sqrt(n), 1e-300);
  gaps /= deviation;
  GaussianProcess process(space, points, gaps, settings);
  const double evidence = process.evidence() + log_slope - n * std::log(deviation);
  // With noise, the lowest value seen is partly luck.
  double best = HUGE_VAL;
  for (const Point& point : points) best = std::min(best, process.At(point).mean);
  return {std::move(process), best, evidence};
}

// For each of the knees that FitBest tries.
using AllSettings = std::array<GaussianProcess::Settings, 3>;

// Uses the `settings` that there are, and fills in the others.
Model FitBest(const Space& space, const std::vector<const Observation*>& ranked, AllSettings& settings) {
  std::vector<Point> points;
  Eigen::VectorXd gaps(ranked.size());
  for (int i = 0; i < gaps.size(); ++i) {
    points.push_back(ranked[i]->point);
    // One that failed is as bad as the worst. Halved, no difference overflows.
    gaps[i] = ranked[i]->fate == Observation::Fate::kScored ? ranked[i]->loss / 2 - ranked[0]->loss / 2
                                                            : gaps[i - 1];
  }
  const double widest = gaps.maxCoeff();
  for (int i = 0; i < gaps.size(); ++i)
    gaps[i] = widest > 0 ? gaps[i] / widest : ranked[i]->fate == Observation::Fate::kScored ? 0 : 1;
  const std::array knees = {0.0, gaps[gaps.size() * 2 / 3], gaps[gaps.size() / 5]};
  std::optional<Model> best;
  for (size_t i = 0; i < knees.size(); ++i) {
    if (i > 0 && knees.at(i) < 1e-300) continue;
    Model model = Fit(space, points, gaps, knees.at(i), settings.at(i));
    settings.at(i) = model.process.settings();
    if (!best || model.evidence > best->evidence) best = std::move(model);
  }
  return std::move(*best);
}

// Fitting the settings is nearly all of the work, and one more trial changes them little. So they are fitted
// to the first trials that have ended, whose number grows in steps of an eighth, and are reused in between.
// They depend on the history alone, not on whether they were cached. Empty if the history is short.
AllSettings SettingsFor(const Space& space, History history) {
  constexpr size_t kFirstStep = 32;
  constexpr size_t kCachedSettings = 64;
  std::vector<Observation> ended;
  std::ranges::copy_if(history, std::back_inserter(ended), [](const Observation& trial) {
    return trial.fate == Observation::Fate::kScored || trial.fate == Observation::Fate::kFailed;
  });
  size_t step = kFirstStep;
  if (ended.size() < step) return {};
  while (step + step / 8 <= ended.size()) step += step / 8;
  ended.resize(step);
  const std::vector<const Observation*> ranked = ChooseModelled(ended);
  if (ranked[0]->fate != Observation::Fate::kScored) return {};
  std::vector<double> key;
  key.reserve((space.size() + 1) * (ranked.size() + 1));
  for (size_t axis = 0; axis < space.size(); ++axis) key.push_back(space[axis].is_ordered() ? -1 : -2);
  for (const Observation* trial : ranked) {
    key.insert(key.end(), trial->point.begin(), trial->point.end());
    key.push_back(trial->fate == Observation::Fate::kScored ? trial->loss : HUGE_VAL);
  }
  thread_local std::map<std::vector<double>, AllSettings> cache;
  if (cache.size() > kCachedSettings) cache.clear();
  const auto [entry, is_new] = cache.try_emplace(std::move(key));
  if (is_new) FitBest(space, ranked, entry->second);
  return entry->second;
}

// Its logarithm still has a slope where the improvement itself rounds to 0.
double LogExpectedImprovement(const Model& model, const Point& point) {
  const auto [mean, stddev] = model.process.At(point);
  const double z = (model.best - mean) / stddev;
  const double log_density = -z * z / 2 - std::log(2 * std::numbers::pi) / 2;
  return std::log(stddev) +
         (z < -6 ? log_density - std::log(z * z + 3)
                 : std::log(z * std::erfc(-z / std::numbers::sqrt2) / 2 + std::exp(log_density)));
}

using Candidate = std::pair<double, Point>;

// Along one axis at a time, which also does for steps and choices.
Candidate Climb(const Space& space, const Model& model, Candidate at, Random& random) {
  constexpr int kSweeps = 24;
  std::vector<double> strides(space.size(), 0.05);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (size_t axis = 0; axis < space.size(); ++axis) {
      Point moved = at.second;
      moved[axis] =
          space[axis].Snap(space[axis].is_ordered() ? moved[axis] + strides[axis] : Uniform(random));
      if (moved[axis] == at.second[axis]) {
        strides[axis] = std::clamp(-2 * strides[axis], -1.0, 1.0);
        continue;
      }
      const double merit = LogExpectedImprovement(model, moved);
      strides[axis] *= merit > at.first ? 1.5 : -0.5;
      if (merit > at.first) at = {merit, std::move(moved)};
    }
  }
  return at;
}

}  // namespace

Point ProposeByGp(const Space& space, History history, Random& random) {
  constexpr int kCandidates = 500;
  constexpr int kClimbs = 3;
  const std::vector<const Observation*> ranked = ChooseModelled(history);
  AllSettings settings = SettingsFor(space, history);
  Model model = FitBest(space, ranked, settings);
  // Each trial in flight is taken to turn out as expected, so there is nothing more to gain near it.
  std::vector<Point> in_flight;
  for (auto trial = history.rbegin(); trial != history.rend() && in_flight.size() < kMostInFlight; ++trial) {
    if (trial->fate == Observation::Fate::kInFlight) in_flight.push_back(trial->point);
  }
  if (!in_flight.empty()) {
    Eigen::VectorXd expected(in_flight.size());
    for (int i = 0; i < expected.size(); ++i) expected[i] = model.process.At(in_flight[i]).mean;
    model.process.Add(in_flight, expected);
    model.best = std::min(model.best, expected.minCoeff());
  }
  Candidate best{-HUGE_VAL, space.Draw(random)};
  for (const bool is_local : {false, true}) {
    std::vector<Candidate> candidates;
    for (int i = 0; i < kCandidates; ++i) {
      Point point = space.Draw(random);
      const double reach = 0.3 * std::pow(0.003, Uniform(random));
      const Point& leader = ranked[std::min<size_t>(i % 2 == 0 ? 0 : i / 2 % 5, ranked.size() - 1)]->point;
      for (size_t axis = 0; is_local && axis < space.size(); ++axis) {
        // Some change only a few values, but those freely.
        const double near = leader[axis] + (space[axis].is_ordered() ? reach * Gaussian(random) : 0);
        if (i % 3 != 0 || Uniform(random) * static_cast<double>(space.size()) > 1)
          point[axis] = space[axis].Snap(near);
      }
      candidates.emplace_back(LogExpectedImprovement(model, point), std::move(point));
    }
    std::ranges::partial_sort(candidates, candidates.begin() + kClimbs, std::greater(), &Candidate::first);
    for (const Candidate& start : std::span(candidates).first(kClimbs))
      best = std::max(best, Climb(space, model, start, random));
  }
  return best.second;
}

}  // namespace muster::tuning
