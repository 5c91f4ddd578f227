// The parameters as a unit cube, in which a uniform point has the distribution that the user asked for.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "proto/search.pb.h"

namespace muster::tuning {

using Point = std::vector<double>;
using Random = std::mt19937_64;

class Axis {
 public:
  // It must outlive this.
  explicit Axis(const pb::Parameter& parameter);

  [[nodiscard]] std::string ValueAt(double unit) const;
  // The one place that stands for the value at `unit`, which may lie outside the cube.
  [[nodiscard]] double Snap(double unit) const;
  // These two are for an axis that has a count.
  [[nodiscard]] uint64_t IndexAt(double unit) const;
  [[nodiscard]] double PlaceOf(uint64_t index) const;

  // 0: endless.
  [[nodiscard]] uint64_t count() const { return count_; }
  // Else no value is nearer to one than to another.
  [[nodiscard]] bool is_ordered() const { return is_ordered_; }

 private:
  // Rises with the number, in proportion to its probability.
  [[nodiscard]] double Warp(double number) const;
  [[nodiscard]] double NumberAt(double unit) const;

  const pb::Parameter* parameter_;
  uint64_t count_;
  bool is_ordered_;
  double mean_ = 0;
  // 0: uniform.
  double stddev_ = 0;
  double low_ = 0;
  double high_ = 1;
};

// It has an axis for each parameter that leaves a choice, except hyperband's resource.
class Space {
 public:
  explicit Space(const pb::Search& search);

  // Of all parameters.
  [[nodiscard]] std::vector<std::string> ValuesAt(const Point& point) const;
  [[nodiscard]] Point Snap(Point point) const;
  [[nodiscard]] Point Draw(Random& random) const;
  // From 0. Each seed shifts the sequence, and keeps it as even.
  [[nodiscard]] Point Sobol(uint64_t index) const;
  // The last axis changes fastest. All must have a count.
  [[nodiscard]] Point OnGrid(uint64_t index) const;

  [[nodiscard]] size_t size() const { return axes_.size(); }
  const Axis& operator[](size_t axis) const { return axes_[axis]; }
  [[nodiscard]] const pb::Search& search() const { return search_; }

 private:
  const pb::Search& search_;
  std::vector<Axis> axes_;
  // Among the parameters.
  std::vector<int> positions_;
};

// Equal arguments give equal numbers.
Random RandomFor(const pb::Search& search, uint32_t purpose, uint64_t index);
double Uniform(Random& random);
double Gaussian(Random& random);

}  // namespace muster::tuning
