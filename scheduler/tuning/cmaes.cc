// CMA-ES, with the active update and the constants of Hansen's tutorial (2016), and mirrored orthogonal
// samples (Wang, Emmerich and Bäck, 2014). No trial waits for a generation: one is whichever trials have
// ended since the last.
#include <algorithm>
#include <eigen3/Eigen/Eigenvalues>

#include "jobspec/search/methods.h"
#include "scheduler/tuning/algorithms.h"

namespace muster::tuning {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

class Strategy {
 public:
  Strategy(VectorXd mean, double sigma, int population)
      : mean_(std::move(mean)),
        sigma_(sigma),
        n_(static_cast<double>(mean_.size())),
        covariance_(MatrixXd::Identity(mean_.size(), mean_.size())),
        root_(covariance_),
        inverse_root_(covariance_),
        sigma_path_(VectorXd::Zero(mean_.size())),
        path_(sigma_path_),
        weights_(population) {
    const int parents = population / 2;
    for (int rank = 0; rank < population; ++rank)
      weights_[rank] = std::log((population + 1) / 2.0 / (rank + 1));
    const auto effective = [](const VectorXd& weights) {
      return std::pow(weights.sum(), 2) / weights.squaredNorm();
    };
    mu_ = effective(weights_.head(parents));
    rank_one_rate_ = 2 / (std::pow(n_ + 1.3, 2) + mu_);
    rank_mu_rate_ = std::min(1 - rank_one_rate_, 2 * (mu_ - 1.75 + 1 / mu_) / (std::pow(n_ + 2, 2) + mu_));
    auto losers = weights_.tail(population - parents);
    losers *= std::min({1 + rank_one_rate_ / rank_mu_rate_, 1 + 2 * effective(losers) / (mu_ + 2),
                        (1 - rank_one_rate_ - rank_mu_rate_) / (n_ * rank_mu_rate_)}) /
              -losers.sum();
    weights_.head(parents) /= weights_.head(parents).sum();
  }

  // Best first. They may stem from earlier generations, or have been moved into the cube.
  void Learn(const std::vector<VectorXd>& points) {
    VectorXd shift = VectorXd::Zero(mean_.size());
    MatrixXd scatter = MatrixXd::Zero(mean_.size(), mean_.size());
    for (int rank = 0; rank < population(); ++rank) {
      VectorXd step = (points[rank] - mean_) / sigma_;
      const double length = (inverse_root_ * step).norm() + 1e-12;
      const double weight = weights_[rank];
      // A point from far away must not blow the distribution up (Hansen, 2011).
      step *=
          weight < 0 ? std::sqrt(n_) / length : std::min(1.0, (std::sqrt(n_) + 2 * n_ / (n_ + 2)) / length);
      shift += std::max(weight, 0.0) * step;
      scatter += weight * step * step.transpose();
    }
    mean_ += sigma_ * shift;
    const double sigma_rate = (mu_ + 2) / (n_ + mu_ + 5);
    // Less than the tutorial's, which is meant for thousands of trials, and too much for mirrored samples.
    const double damping = 0.6 * (1 + sigma_rate + 2 * std::max(0.0, std::sqrt((mu_ - 1) / (n_ + 1)) - 1));
    const double path_rate = (4 + mu_ / n_) / (n_ + 4 + 2 * mu_ / n_);
    const double usual_length = std::sqrt(n_) * (1 - 1 / (4 * n_) + 1 / (21 * n_ * n_));
    sigma_path_ = (1 - sigma_rate) * sigma_path_ +
                  std::sqrt(sigma_rate * (2 - sigma_rate) * mu_) * (inverse_root_ * shift);
    const double ratio = sigma_path_.norm() / usual_length;
    const bool is_steady =
        ratio / std::sqrt(1 - std::pow(1 - sigma_rate, 2 * ++generations_)) < 1.4 + 2 / (n_ + 1);
    const double path_gain = path_rate * (2 - path_rate);
    path_ = (1 - path_rate) * path_ + (is_steady ? std::sqrt(path_gain * mu_) : 0) * shift;
    covariance_ *= 1 - rank_one_rate_ * (is_steady ? 1 : 1 - path_gain) - rank_mu_rate_ * weights_.sum();
    covariance_ += rank_one_rate_ * path_ * path_.transpose() + rank_mu_rate_ * scatter;
    sigma_ *= std::exp(std::min(1.0, sigma_rate / damping * (ratio - 1)));
    // In many dimensions the covariance moves too slowly to be worth decomposing each time.
    if (generations_ % static_cast<int>(1 + n_ / 16) == 0) Decompose();
    sigma_ = std::min(sigma_, 1 / widest_);
  }

  [[nodiscard]] VectorXd Offset(const VectorXd& standard) const { return sigma_ * (root_ * standard); }
  [[nodiscard]] const VectorXd& mean() const { return mean_; }
  [[nodiscard]] int population() const { return static_cast<int>(weights_.size()); }
  [[nodiscard]] bool has_converged() const { return !(sigma_ * widest_ > 1e-9); }

 private:
  void Decompose() {
    const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(covariance_);
    const VectorXd widths =
        solver.eigenvalues().cwiseMax(1e-14 * solver.eigenvalues().maxCoeff()).cwiseSqrt();
    const MatrixXd& axes = solver.eigenvectors();
    root_ = MatrixXd(axes * widths.asDiagonal()) * axes.transpose();
    inverse_root_ = MatrixXd(axes * widths.cwiseInverse().asDiagonal()) * axes.transpose();
    widest_ = widths.maxCoeff();
  }

  VectorXd mean_;
  double sigma_;
  double n_;
  MatrixXd covariance_;
  MatrixXd root_;
  MatrixXd inverse_root_;
  VectorXd sigma_path_;
  VectorXd path_;
  VectorXd weights_;
  double mu_ = 0;
  double rank_one_rate_ = 0;
  double rank_mu_rate_ = 0;
  double widest_ = 1;
  int generations_ = 0;
};

Strategy StartRun(const pb::Search& search, Eigen::Index axes, int run) {
  constexpr int kMostDoublings = 6;
  const auto given = static_cast<int>(jobspec::AlgorithmSetting(search, "population"));
  // Even, so that a generation has whole pairs.
  const int population = given > 0 ? given : (4 + static_cast<int>(3 * std::log(axes))) / 2 * 2;
  const double sigma = jobspec::AlgorithmSetting(search, "sigma");
  if (run == 0) return {VectorXd::Constant(axes, 0.5), sigma, population};
  Random random = RandomFor(search, 'r', run);
  VectorXd mean(axes);
  for (double& unit : mean) unit = Uniform(random);
  const std::string rule = jobspec::AlgorithmWord(search, "restart_strategy");
  if (rule == "bipop" && run % 2 == 0) return {mean, sigma * std::pow(0.01, Uniform(random)), population};
  const int doublings = rule == "ipop" ? run : rule == "bipop" ? (run + 1) / 2 : 0;
  return {mean, sigma, population << std::min(doublings, kMostDoublings)};
}

Strategy Replay(const Space& space, History history, const std::vector<size_t>& axes) {
  std::vector<const Observation*> ended = Ranked(history);
  std::ranges::sort(ended, {}, &Observation::finish_order);
  int run = 0;
  int flat_generations = 0;
  Strategy strategy = StartRun(space.search(), std::ssize(axes), run);
  for (std::span rest(ended); std::ssize(rest) >= strategy.population();) {
    const auto generation = rest.first(strategy.population());
    rest = rest.subspan(generation.size());
    std::ranges::stable_sort(generation, {}, &Observation::loss);
    std::vector<VectorXd> points;
    for (const Observation* trial : generation) {
      VectorXd& point = points.emplace_back(axes.size());
      for (int i = 0; i < point.size(); ++i) point[i] = trial->point[axes[i]];
    }
    // Where all tie, or all have failed, there is nothing to learn.
    flat_generations = generation.front()->loss == generation.back()->loss ? flat_generations + 1 : 0;
    if (flat_generations == 0) strategy.Learn(points);
    if (!strategy.has_converged() && flat_generations < 2) continue;
    strategy = StartRun(space.search(), std::ssize(axes), ++run);
    flat_generations = 0;
  }
  return strategy;
}

// Normally distributed. Trials come in opposite pairs, and successive pairs are at right angles.
VectorXd StandardSample(const pb::Search& search, size_t axes, size_t trial) {
  Random random = RandomFor(search, 'c', trial / (2 * axes));
  std::vector<VectorXd> directions;
  double length = 0;
  while (directions.size() <= trial / 2 % axes) {
    VectorXd sample(axes);
    for (double& each : sample) each = Gaussian(random);
    length = sample.norm();
    for (const VectorXd& earlier : directions) sample -= sample.dot(earlier) * earlier;
    directions.emplace_back(sample.normalized());
  }
  return (trial % 2 == 0 ? length : -length) * directions.back();
}

}  // namespace

void ProposeByCmaEs(const Space& space, History history, Point& point) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (space[axis].is_ordered()) axes.push_back(axis);
  }
  const Strategy strategy = Replay(space, history, axes);
  const VectorXd offset = strategy.Offset(StandardSample(space.search(), axes.size(), history.size()));
  Random random = RandomFor(space.search(), 'm', history.size());
  for (int i = 0; i < offset.size(); ++i) {
    const auto count = static_cast<double>(space[axes[i]].count());
    // Or it could never leave a step that is wider than its distribution.
    const double margin = count > 0 ? 0.25 / count * Gaussian(random) : 0;
    // Reflected at the walls.
    point[axes[i]] = std::abs(std::remainder(strategy.mean()[i] + offset[i] + margin, 2));
  }
}

}  // namespace muster::tuning
