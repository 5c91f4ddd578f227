#include "scheduler/tuning/suggest.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"
#include "scheduler/tuning/algorithms.h"

namespace muster::tuning {
namespace {

using jobspec::Algorithm;
using Fate = Observation::Fate;

// Trials in flight count towards the start-up, or a wide experiment would be random for most of its budget.
bool HasEnoughToModel(History history, double startup_trials) {
  const auto scored = static_cast<double>(std::ranges::count(history, Fate::kScored, &Observation::fate));
  return static_cast<double>(history.size()) >= startup_trials && scored >= std::ceil(startup_trials / 2);
}

Point Propose(const Space& space, History history, Random& random) {
  constexpr double kStartupForChoices = 10;
  const Algorithm algorithm = jobspec::AlgorithmOf(space.search());
  if (algorithm == Algorithm::kRandom) return space.Draw(random);
  Point point = space.Sobol(history.size());
  const bool is_cmaes = algorithm == Algorithm::kCmaEs;
  if (is_cmaes) ProposeByCmaEs(space, history, point);
  const double startup =
      is_cmaes ? kStartupForChoices : jobspec::AlgorithmSetting(space.search(), "startup_trials");
  if (algorithm == Algorithm::kSobol || !HasEnoughToModel(history, startup)) return point;
  if (algorithm == Algorithm::kGp) return ProposeByGp(space, history, random);
  std::vector<size_t> axes(space.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (is_cmaes) std::erase_if(axes, [&](size_t axis) { return space[axis].is_ordered(); });
  const size_t together = algorithm == Algorithm::kMultivariateTpe ? axes.size() : 1;
  for (size_t first = 0; first < axes.size(); first += together)
    ProposeByTpe(space, history, std::span(axes).subspan(first, together), random, point);
  return point;
}

// The nearest point that no trial has had, as far as there is one.
Point AvoidRepeat(const Space& space, History history, Point point, Random& random) {
  constexpr int kTries = 100;
  const auto is_same = [&](const Observation& trial) {
    return trial.point == point && trial.fate != Fate::kCancelled;
  };
  if (std::ranges::none_of(history, is_same)) return point;
  std::set<Point> tried;
  for (const Observation& trial : history) tried.insert(trial.point);
  for (int attempt = 1; attempt <= kTries; ++attempt) {
    Point near = point;
    for (double& unit : near) unit += Gaussian(random) * attempt / kTries;
    near = space.Snap(std::move(near));
    if (!tried.contains(near)) return near;
  }
  const uint64_t combinations = jobspec::CountCombinations(space.search()).value_or(0);
  for (uint64_t index = 0; index < std::min<uint64_t>(combinations, history.size() + 1); ++index) {
    if (!tried.contains(space.OnGrid(index))) return space.OnGrid(index);
  }
  return point;
}

}  // namespace

std::vector<const Observation*> Ranked(History history) {
  std::vector<const Observation*> ranked;
  for (const Observation& trial : history) {
    if (trial.fate == Fate::kScored || trial.fate == Fate::kFailed) ranked.push_back(&trial);
  }
  std::ranges::stable_sort(ranked, {}, &Observation::loss);
  return ranked;
}

Suggestion Suggest(const pb::Search& search, History history) {
  const Space space(search);
  const Algorithm algorithm = jobspec::AlgorithmOf(search);
  if (algorithm == Algorithm::kHyperband) return SuggestByHyperband(space, history);
  if (algorithm == Algorithm::kPbt) return SuggestByPbt(space, history);
  Random random = RandomFor(search, 't', history.size());
  const Point point = algorithm == Algorithm::kGrid || space.size() == 0
                          ? space.OnGrid(history.size())
                          : AvoidRepeat(space, history, space.Snap(Propose(space, history, random)), random);
  return {point, space.ValuesAt(point)};
}

}  // namespace muster::tuning
