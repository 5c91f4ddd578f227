// Maps an experiment's parameters to a unit cube, such that a uniformly drawn point has the distribution that
// the user asked for.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "proto/search.pb.h"

namespace muster::tuning {

using Point = std::vector<double>;
using Random = std::mt19937_64;

// One parameter, as a coordinate `unit` between 0 and 1.
class Axis {
 public:
  // `parameter` must outlive the Axis.
  explicit Axis(const pb::Parameter& parameter);

  [[nodiscard]] std::string ValueAt(double unit) const;
  // The one coordinate that stands for the value at `unit`. `unit` may lie outside [0, 1].
  [[nodiscard]] double Snap(double unit) const;
  // Convert between a coordinate and the index of a value. Only for an axis whose count() is not 0.
  [[nodiscard]] uint64_t IndexAt(double unit) const;
  [[nodiscard]] double PlaceOf(uint64_t index) const;

  // The number of values, or 0 for a continuous parameter.
  [[nodiscard]] uint64_t count() const { return count_; }
  // False for a categorical parameter, whose values are all equally far apart.
  [[nodiscard]] bool is_ordered() const { return is_ordered_; }

 private:
  // The parameter's cumulative distribution at `number`, up to a linear scaling.
  [[nodiscard]] double Warp(double number) const;
  [[nodiscard]] double NumberAt(double unit) const;

  const pb::Parameter* parameter_;
  uint64_t count_;
  bool is_ordered_;
  double mean_ = 0;
  // 0 for a uniform distribution.
  double stddev_ = 0;
  double low_ = 0;
  double high_ = 1;
};

// Has an axis for each parameter with more than one value, except for the algorithm's resource.
class Space {
 public:
  explicit Space(const pb::Search& search);

  // The values of all parameters, including those without an axis.
  [[nodiscard]] std::vector<std::string> ValuesAt(const Point& point) const;
  [[nodiscard]] Point Snap(Point point) const;
  [[nodiscard]] Point Draw(Random& random) const;
  // Point `index`, from 0, of a Sobol sequence. The search's seed shifts the sequence and keeps it evenly
  // spread.
  [[nodiscard]] Point Sobol(uint64_t index) const;
  // Point `index` of the full grid. The last axis changes fastest. No axis may be continuous.
  [[nodiscard]] Point OnGrid(uint64_t index) const;

  [[nodiscard]] size_t size() const { return axes_.size(); }
  const Axis& operator[](size_t axis) const { return axes_[axis]; }
  [[nodiscard]] const pb::Search& search() const { return search_; }

 private:
  const pb::Search& search_;
  std::vector<Axis> axes_;
  // For each axis, the index of its parameter in the search.
  std::vector<int> positions_;
};

// A generator seeded from the search's seed, `purpose` and `index`: equal arguments give equal numbers.
Random RandomFor(const pb::Search& search, uint32_t purpose, uint64_t index);
double Uniform(Random& random);
double Gaussian(Random& random);

}  // namespace muster::tuning
