#include "scheduler/metrics/series.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/timestamps.h"

namespace muster::metrics {
namespace {

// It leaves room for the newest.
uint64_t StrideFor(uint64_t count) { return std::bit_ceil((count + kMaxPoints - 2) / (kMaxPoints - 1)); }

}  // namespace

SeriesSet::Series* SeriesSet::Find(std::string_view name) {
  if (const auto found = positions_.find(name); found != positions_.end()) return &series_[found->second];
  if (series_.size() >= kMaxNames && std::ranges::count(kept_, name) == 0) {
    truncated_ = true;
    return nullptr;
  }
  positions_.emplace(name, series_.size());
  series_.emplace_back().summary.set_name(std::string(name));
  return &series_.back();
}

void SeriesSet::Add(std::string_view name, double value, int64_t micros, uint32_t attempt) {
  Series* series = Find(name);
  if (series == nullptr) return;
  pb::Metric& summary = series->summary;
  const uint64_t step = summary.count() + 1;
  summary.set_count(step);
  summary.clear_latest();
  if (std::isfinite(value)) {
    summary.set_latest(value);
    summary.set_min(summary.has_min() ? std::min(summary.min(), value) : value);
    summary.set_max(summary.has_max() ? std::max(summary.max(), value) : value);
  }
  std::vector<Point>& points = series->points;
  const uint64_t stride = StrideFor(step);
  const auto is_between = [&](const Point& point) { return (point.step - 1) % stride != 0; };
  if (stride != StrideFor(step - 1)) std::erase_if(points, is_between);
  if (!points.empty() && is_between(points.back())) points.pop_back();
  points.push_back({step, value, micros, attempt});
}

pb::MetricList SeriesSet::List(const std::vector<std::string>* with_points) const {
  pb::MetricList list;
  list.set_truncated(truncated_);
  for (const Series& series : series_) {
    pb::Metric& metric = *list.add_metrics() = series.summary;
    if (with_points != nullptr && std::ranges::count(*with_points, metric.name()) == 0) continue;
    for (const Point& point : series.points) {
      pb::Metric::Point& shown = *metric.add_points();
      shown.set_step(point.step);
      if (std::isfinite(point.value)) shown.set_value(point.value);
      *shown.mutable_time() = ToTimestamp(point.micros);
      shown.set_attempt(point.attempt);
    }
  }
  return list;
}

void SeriesSet::Restore(const pb::MetricList& list) {
  truncated_ = list.truncated();
  for (const pb::Metric& metric : list.metrics()) {
    positions_.emplace(metric.name(), series_.size());
    Series& series = series_.emplace_back(Series{metric});
    series.summary.clear_points();
    for (const pb::Metric::Point& point : metric.points()) {
      series.points.push_back(
          {point.step(), point.has_value() ? point.value() : NAN, ToMicros(point.time()), point.attempt()});
    }
  }
}

size_t SeriesSet::bytes() const {
  constexpr size_t kPerName = 512;
  size_t total = 0;
  for (const Series& series : series_) total += kPerName + series.points.capacity() * sizeof(Point);
  return total;
}

}  // namespace muster::metrics
