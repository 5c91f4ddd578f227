// The tree-structured Parzen estimator (Bergstra and others, 2011): of candidates drawn near the good trials,
// it takes the one that is most like those and least like the rest.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "jobspec/search/methods.h"
#include "scheduler/tuning/algorithms.h"

namespace muster::tuning {
namespace {

// A mixture of the uniform distribution and a bump at each trial.
class Parzen {
 public:
  Parzen(const Space& space, std::span<const size_t> axes, std::vector<const Observation*> trials,
         std::vector<double> weights, double prior_weight, double narrowest)
      : space_(space), axes_(axes), trials_(std::move(trials)), weights_(std::move(weights)) {
    weights_.push_back(prior_weight);
    const double total = std::reduce(weights_.begin(), weights_.end());
    for (double& weight : weights_) weight /= total;
    log_scales_.resize(trials_.size());
    for (const size_t axis : axes) widths_.push_back(WidthsOn(axis, narrowest));
  }

  void Draw(Random& random, Point& point) const {
    const size_t chosen = std::discrete_distribution<size_t>(weights_.begin(), weights_.end())(random);
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Axis& axis = space_[axes_[i]];
      double unit = Uniform(random);
      if (chosen < trials_.size()) {
        const double centre = trials_[chosen]->point[axes_[i]];
        if (!axis.is_ordered() && Uniform(random) >= widths_[i][chosen]) unit = centre;
        while (axis.is_ordered() &&
               std::abs((unit = centre + widths_[i][chosen] * Gaussian(random)) - 0.5) > 0.5) {
        }
      }
      point[axes_[i]] = axis.Snap(unit);
    }
  }

  [[nodiscard]] double LogDensity(const Point& point) const {
    // With at most 64 axes, the terms stay within a double's range.
    double density = weights_.back();
    for (size_t trial = 0; trial < trials_.size(); ++trial) {
      double exponent = log_scales_[trial];
      for (size_t i = 0; i < axes_.size(); ++i) {
        const Axis& axis = space_[axes_[i]];
        const double width = widths_[i][trial];
        const double distance = point[axes_[i]] - trials_[trial]->point[axes_[i]];
        exponent +=
            axis.is_ordered()
                ? -distance * distance / (2 * width * width)
                : std::log(width + (distance == 0 ? (1 - width) * static_cast<double>(axis.count()) : 0));
      }
      density += weights_[trial] * std::exp(exponent);
    }
    return std::log(density);
  }

 private:
  // A bump reaches to its farther neighbour. For choices, the width is the chance of taking any one.
  std::vector<double> WidthsOn(size_t axis, double narrowest) {
    std::vector<double> widths(trials_.size(), std::min(0.5, 2 * narrowest));
    if (!space_[axis].is_ordered()) return widths;
    if (space_[axis].count() > 0)
      narrowest = std::max(narrowest, 0.4 / static_cast<double>(space_[axis].count()));
    const auto place = [&](size_t trial) { return trials_[trial]->point[axis]; };
    std::vector<size_t> order(trials_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, place);
    for (size_t i = 0; i < order.size(); ++i) {
      const double centre = place(order[i]);
      const double left = i > 0 ? centre - place(order[i - 1]) : 0;
      const double right = i + 1 < order.size() ? place(order[i + 1]) - centre : 0;
      const double width = widths[order[i]] = std::max({left, right, narrowest});
      const double inside = (std::erf((1 - centre) / width / std::numbers::sqrt2) +
                             std::erf(centre / width / std::numbers::sqrt2)) /
                            2;
      log_scales_[order[i]] -= std::log(inside * width * std::sqrt(2 * std::numbers::pi));
    }
    return widths;
  }

  const Space& space_;
  std::span<const size_t> axes_;
  std::vector<const Observation*> trials_;
  // The last is the uniform distribution's.
  std::vector<double> weights_;
  std::vector<std::vector<double>> widths_;
  std::vector<double> log_scales_;
};

double SettingOr(const Space& space, const char* name, double otherwise) {
  const double value = jobspec::AlgorithmSetting(space.search(), name);
  return value > 0 ? value : otherwise;
}

}  // namespace

void ProposeByTpe(const Space& space, History history, std::span<const size_t> axes, Random& random,
                  Point& point) {
  constexpr size_t kMostGood = 25;
  constexpr size_t kMostOthers = 1000;
  std::vector<const Observation*> good = Ranked(history);
  const auto scored =
      static_cast<double>(std::ranges::count(history, Observation::Fate::kScored, &Observation::fate));
  good.resize(std::min(static_cast<size_t>(std::ceil(SettingOr(space, "gamma", 0.1) * scored)), kMostGood));
  // Trials in flight count as bad ones, so that those that run at once differ.
  std::vector<const Observation*> others;
  for (auto trial = history.rbegin(); trial != history.rend() && others.size() < kMostOthers; ++trial) {
    if (trial->fate != Observation::Fate::kCancelled && std::ranges::count(good, &*trial) == 0)
      others.push_back(&*trial);
  }
  std::vector<double> weights;
  // The better a trial, the more it weighs; on average, 1.
  weights.reserve(good.size());
  for (size_t rank = 0; rank < good.size(); ++rank) {
    weights.push_back(3 *
                      std::pow(1 - (static_cast<double>(rank) + 0.5) / static_cast<double>(good.size()), 2));
  }
  const double prior_weight = SettingOr(space, "prior_weight", 1);
  const bool is_alone = axes.size() == 1;
  const double narrowest = std::max((is_alone ? 0.5 : 0.3) * std::pow(10 / (scored + 10), 1.3), 0.002);
  // Sharper bumps at the bad trials keep the search from trying the same place over and over.
  const double sharpened = narrowest * (is_alone ? 0.25 : 0.5);
  const Parzen liked(space, axes, good, weights, prior_weight, narrowest);
  const Parzen disliked(space, axes, others, std::vector<double>(others.size(), 1), prior_weight, sharpened);
  double best = -HUGE_VAL;
  Point candidate = point;
  for (auto left = static_cast<int>(SettingOr(space, "candidates", 24)); left > 0; --left) {
    liked.Draw(random, candidate);
    const double merit = liked.LogDensity(candidate) - disliked.LogDensity(candidate);
    if (merit > std::exchange(best, std::max(best, merit))) point = candidate;
  }
}

}  // namespace muster::tuning
