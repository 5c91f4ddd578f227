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

  // Fits the most probable lengths, scale and noise. `values` should have mean 0 and variance 1.
  GaussianProcess(const Space& space, std::vector<Point> points, Eigen::VectorXd values);

  // Adds observations without fitting the lengths, scale and noise again.
  void Add(std::span<const Point> points, const Eigen::VectorXd& values);
  [[nodiscard]] Belief At(const Point& point) const;
  // The logarithm of the values' probability.
  [[nodiscard]] double evidence() const { return evidence_; }

 private:
  [[nodiscard]] double SquaredGap(const Point& one, const Point& other, size_t axis) const;
  // The distance in units of the axes' lengths, times the square root of 5.
  [[nodiscard]] double Distance(const Point& one, const Point& other) const;
  void Adopt(const Eigen::VectorXd& logarithms);
  void Factorize();
  // The gradient of the evidence with respect to the logarithms that Adopt takes.
  [[nodiscard]] Eigen::VectorXd Gradient() const;

  std::vector<char> is_ordered_;
  std::vector<Point> points_;
  Eigen::VectorXd values_;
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
