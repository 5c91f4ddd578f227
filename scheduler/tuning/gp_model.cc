#include "scheduler/tuning/gp_model.h"

#include <algorithm>

namespace muster::tuning {
namespace {

double Matern(double distance) { return (1 + distance + distance * distance / 3) * std::exp(-distance); }

// A log-normal belief about a length, the scale or the noise, and its bounds.
struct Prior {
  double median;
  double spread;
  double min;
  double max;
};

}  // namespace

GaussianProcess::GaussianProcess(const Space& space, std::vector<Point> points, Eigen::VectorXd values,
                                 const Settings& settings)
    : points_(std::move(points)), values_(std::move(values)), relevance_(space.size()) {
  for (size_t axis = 0; axis < space.size(); ++axis) is_ordered_.push_back(space[axis].is_ordered() ? 1 : 0);
  settings.size() > 0 ? Adopt(settings) : FitSettings();
}

void GaussianProcess::FitSettings() {
  constexpr int kRounds = 25;
  // Points lie further apart in more dimensions.
  std::vector<Prior> priors(relevance_.size(), {0.25 * std::sqrt(relevance_.size()), 0.8, 0.01, 100});
  priors.push_back({1, 2, 0.01, 1e4});
  priors.push_back({1e-4, 5, 1e-9, 1});
  const auto count = std::ssize(priors);
  Eigen::VectorXd at(count);
  for (int i = 0; i < count; ++i) at[i] = std::log(priors[i].median);
  // Rprop goes by the gradient's signs alone, which suits values whose slopes differ so much.
  Eigen::VectorXd strides = Eigen::VectorXd::Constant(count, 0.3);
  strides[count - 1] = 1.5;
  Eigen::VectorXd last = Eigen::VectorXd::Zero(count);
  Adopt(at);
  for (int round = 0; round < kRounds; ++round) {
    const Eigen::VectorXd gradient = Gradient();
    for (int i = 0; i < count; ++i) {
      const Prior& prior = priors[i];
      const double slope = gradient[i] - (at[i] - std::log(prior.median)) / (prior.spread * prior.spread);
      strides[i] = std::min(strides[i] * (slope * last[i] < 0 ? 0.5 : last[i] == 0 ? 1 : 1.2), 2.0);
      last[i] = slope * last[i] < 0 ? 0 : slope;
      at[i] = std::clamp(at[i] + std::copysign(strides[i], slope), std::log(prior.min), std::log(prior.max));
    }
    Adopt(at);
  }
}

double GaussianProcess::SquaredGap(const Point& one, const Point& other, size_t axis) const {
  const double gap = one[axis] - other[axis];
  return relevance_[axis] * (is_ordered_[axis] != 0 ? gap * gap : gap == 0 ? 0 : 0.25);
}

double GaussianProcess::Distance(const Point& one, const Point& other) const {
  double sum = 0;
  for (size_t axis = 0; axis < one.size(); ++axis) sum += SquaredGap(one, other, axis);
  return std::sqrt(5 * sum);
}

void GaussianProcess::Adopt(const Settings& settings) {
  settings_ = settings;
  for (int axis = 0; axis < std::ssize(relevance_); ++axis) relevance_[axis] = std::exp(-2 * settings[axis]);
  scale_ = std::exp(settings[settings.size() - 2]);
  noise_ = std::exp(settings[settings.size() - 1]);
  Factorize();
}

void GaussianProcess::Factorize() {
  const auto n = std::ssize(points_);
  distances_.setZero(n, n);
  kernel_.setZero(n, n);
  for (int j = 0; j < n; ++j) {
    for (int i = j + 1; i < n; ++i)
      kernel_(i, j) = scale_ * Matern(distances_(i, j) = Distance(points_[i], points_[j]));
  }
  // Rounding can make it seem singular.
  for (;; noise_ *= 10) {
    kernel_.diagonal().setConstant(scale_ + noise_);
    if (factor_.compute(kernel_).info() == Eigen::Success || noise_ > scale_) break;
  }
  weights_ = factor_.solve(values_);
  evidence_ = -values_.dot(weights_) / 2;
  for (int i = 0; i < n; ++i) evidence_ -= std::log(factor_.matrixLLT()(i, i));
}

Eigen::VectorXd GaussianProcess::Gradient() const {
  const auto n = std::ssize(points_);
  const auto axes = std::ssize(relevance_);
  const Eigen::MatrixXd inverse = factor_.solve(Eigen::MatrixXd::Identity(n, n));
  Eigen::VectorXd gradient = Eigen::VectorXd::Zero(axes + 2);
  for (int j = 0; j < n; ++j) {
    const double own = (weights_[j] * weights_[j] - inverse(j, j)) / 2;
    gradient[axes] += own * scale_;
    gradient[axes + 1] += own * noise_;
    for (int i = j + 1; i < n; ++i) {
      const double pull = (weights_[i] * weights_[j] - inverse(i, j)) * kernel_(i, j);
      const double distance = distances_(i, j);
      const double per_gap = pull * 5 * (1 + distance) / (3 + 3 * distance + distance * distance);
      gradient[axes] += pull;
      for (int axis = 0; axis < axes; ++axis)
        gradient[axis] += per_gap * SquaredGap(points_[i], points_[j], axis);
    }
  }
  return gradient;
}

void GaussianProcess::Add(std::span<const Point> points, const Eigen::VectorXd& values) {
  points_.insert(points_.end(), points.begin(), points.end());
  values_.conservativeResize(std::ssize(points_));
  values_.tail(values.size()) = values;
  Factorize();
}

GaussianProcess::Belief GaussianProcess::At(const Point& point) const {
  Eigen::VectorXd links(points_.size());
  for (int i = 0; i < links.size(); ++i) links[i] = scale_ * Matern(Distance(point, points_[i]));
  const double mean = links.dot(weights_);
  factor_.matrixL().solveInPlace(links);
  return {mean, std::sqrt(std::max(scale_ - links.squaredNorm(), 1e-14))};
}

}  // namespace muster::tuning
