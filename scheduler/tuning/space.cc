#include "scheduler/tuning/space.h"

#include <algorithm>
#include <boost/math/special_functions/erf.hpp>
#include <boost/random/sobol.hpp>
#include <numbers>

#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"

namespace muster::tuning {

Axis::Axis(const pb::Parameter& parameter)
    : parameter_(&parameter),
      count_(jobspec::CountValues(parameter).value_or(0)),
      is_ordered_(jobspec::IsNumeric(parameter)) {
  if (!is_ordered_) return;
  if (parameter.distribution() == "normal") {
    const double min = Warp(parameter.min());
    const double max = Warp(parameter.max());
    mean_ = parameter.has_mean() ? parameter.mean() : (min + max) / 2;
    stddev_ = parameter.has_stddev() ? parameter.stddev() : (max - min) / 6;
  }
  // The first and the last step have as much room as the others.
  const double below = parameter.min() - parameter.step() / 2;
  low_ = Warp(parameter.log() ? std::max(below, parameter.min() / 2) : below);
  high_ = Warp(count_ == 0 ? parameter.max() : below + static_cast<double>(count_) * parameter.step());
}

double Axis::Warp(double number) const {
  const double scaled = parameter_->log() ? std::log(number) : number;
  return stddev_ == 0 ? scaled : std::erf((scaled - mean_) / stddev_ / std::numbers::sqrt2);
}

double Axis::NumberAt(double unit) const {
  if (unit <= 0 || unit >= 1) return unit <= 0 ? parameter_->min() : parameter_->max();
  constexpr double kAlmostOne = 1 - 1e-15;
  double scaled = std::lerp(low_, high_, unit);
  if (stddev_ != 0)
    scaled = mean_ + stddev_ * std::numbers::sqrt2 *
                         boost::math::erf_inv(std::clamp(scaled, -kAlmostOne, kAlmostOne));
  return std::clamp(parameter_->log() ? std::exp(scaled) : scaled, parameter_->min(), parameter_->max());
}

uint64_t Axis::IndexAt(double unit) const {
  const double index = is_ordered_ ? std::round((NumberAt(unit) - parameter_->min()) / parameter_->step())
                                   : std::max(unit, 0.0) * static_cast<double>(count_);
  return std::min(static_cast<uint64_t>(index), count_ - 1);
}

double Axis::PlaceOf(uint64_t index) const {
  if (!is_ordered_) return (static_cast<double>(index) + 0.5) / static_cast<double>(count_);
  return (Warp(parameter_->min() + static_cast<double>(index) * parameter_->step()) - low_) / (high_ - low_);
}

double Axis::Snap(double unit) const {
  // Whatever went wrong in an algorithm, a trial gets a value of its range.
  if (std::isnan(unit)) unit = 0.5;
  unit = std::clamp(unit, 0.0, 1.0);
  return count_ == 0 ? unit : PlaceOf(IndexAt(unit));
}

std::string Axis::ValueAt(double unit) const {
  return count_ == 0 ? jobspec::FormatValue(*parameter_, NumberAt(unit))
                     : jobspec::ValueAt(*parameter_, IndexAt(unit));
}

Space::Space(const pb::Search& search) : search_(search) {
  for (int position = 0; position < search.parameters_size(); ++position) {
    const pb::Parameter& parameter = search.parameters(position);
    if (jobspec::CountValues(parameter) == 1 ||
        parameter.name() == jobspec::AlgorithmWord(search, "resource"))
      continue;
    axes_.emplace_back(parameter);
    positions_.push_back(position);
  }
}

std::vector<std::string> Space::ValuesAt(const Point& point) const {
  std::vector<std::string> values;
  for (const pb::Parameter& parameter : search_.parameters())
    values.push_back(jobspec::ValueAt(parameter, 0));
  for (size_t axis = 0; axis < size(); ++axis) values[positions_[axis]] = axes_[axis].ValueAt(point[axis]);
  return values;
}

Point Space::Snap(Point point) const {
  for (size_t axis = 0; axis < size(); ++axis) point[axis] = axes_[axis].Snap(point[axis]);
  return point;
}

Point Space::Draw(Random& random) const {
  Point point(size());
  for (double& unit : point) unit = Uniform(random);
  return Snap(std::move(point));
}

Point Space::Sobol(uint64_t index) const {
  // Boost leaves out the first point, which is the origin.
  boost::random::sobol sequence(size());
  if (index > 0) sequence.seed(index - 1);
  Random shifts = RandomFor(search_, 's', 0);
  Point point(size());
  for (double& unit : point)
    unit = std::ldexp(static_cast<double>(((index > 0 ? sequence() : 0) ^ shifts()) >> 11), -53);
  return Snap(std::move(point));
}

Point Space::OnGrid(uint64_t index) const {
  Point point(size());
  for (size_t axis = size(); axis-- > 0; index /= axes_[axis].count())
    point[axis] = axes_[axis].PlaceOf(index % axes_[axis].count());
  return point;
}

Random RandomFor(const pb::Search& search, uint32_t purpose, uint64_t index) {
  std::seed_seq seeds{search.seed(), purpose, static_cast<uint32_t>(index)};
  return Random(seeds);
}

double Uniform(Random& random) { return std::uniform_real_distribution<double>()(random); }
double Gaussian(Random& random) { return std::normal_distribution<double>()(random); }

}  // namespace muster::tuning
