// A Gaussian process over the unit cube, with a Matérn 5/2 kernel and a length for each axis.
#pragma once

#include <eigen3/Eigen/Cholesky>
#include <span>

#include "scheduler/tuning/space.h"

namespace muster::tuning {

class GaussianProcess {
 public:
  struct Belief {
    double mean;
    double stddev;
  };

  // The logarithms of the axes' lengths, of the scale and of the noise.
  using Settings = Eigen::VectorXd;

  // If `settings` is empty, this fits the most probable ones, which takes about 100 times as long. `values`
  // should have mean 0 and variance 1.
  GaussianProcess(const Space& space, std::vector<Point> points, Eigen::VectorXd values,
                  const Settings& settings);

  // Adds observations without fitting the lengths, scale and noise again.
  void Add(std::span<const Point> points, const Eigen::VectorXd& values);
  [[nodiscard]] Belief At(const Point& point) const;
  // The logarithm of the values' probability.
  [[nodiscard]] double evidence() const { return evidence_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }

 private:
  [[nodiscard]] double SquaredGap(const Point& one, const Point& other, size_t axis) const;
  // The distance in units of the axes' lengths, times the square root of 5.
  [[nodiscard]] double Distance(const Point& one, const Point& other) const;
  void FitSettings();
  void Adopt(const Settings& settings);
  void Factorize();
  // The gradient of the evidence with respect to the settings.
  [[nodiscard]] Eigen::VectorXd Gradient() const;

  std::vector<char> is_ordered_;
  std::vector<Point> points_;
  Eigen::VectorXd values_;
  Settings settings_;
  // 1 over each length squared.
  std::vector<double> relevance_;
  double scale_ = 1;
  double noise_ = 0;
  // Below the diagonal: the distances, and what the kernel makes of them.
  Eigen::MatrixXd distances_;
  Eigen::MatrixXd kernel_;
  Eigen::LLT<Eigen::MatrixXd> factor_;
  Eigen::VectorXd weights_;
  double evidence_ = 0;
};

}  // namespace muster::tuning
