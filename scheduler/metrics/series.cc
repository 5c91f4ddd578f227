#include "scheduler/metrics/series.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "common/base/timestamps.h"

namespace muster::metrics {
namespace {

// It leaves room for the newest.
uint64_t StrideFor(uint64_t count) { return std::bit_ceil((count + kMaxPoints - 2) / (kMaxPoints - 1)); }

}  // namespace

void SeriesSet::Series::NoteExtremes(const Point& point) {
  if (!std::isfinite(point.value)) return;
  if (!lowest || point.value < lowest->value) lowest = point;
  if (!highest || point.value > highest->value) highest = point;
}

void SeriesSet::Series::Append(Point point) {
  point.report = points.empty() ? 1 : points.back().report + 1;
  NoteExtremes(point);
  const uint64_t stride = StrideFor(point.report);
  const auto is_between = [&](const Point& each) { return (each.report - 1) % stride != 0; };
  if (stride != StrideFor(point.report - 1)) std::erase_if(points, is_between);
  if (!points.empty() && is_between(points.back())) points.pop_back();
  points.push_back(point);
}

void SeriesSet::Series::Settle() {
  if (live) Append(*std::exchange(live, std::nullopt));
}

// It stops where the program itself began to count again, as for a second model.
void SeriesSet::Series::Rewind(const Point& to) {
  const auto is_before = [](const Point& one, const Point& other) {
    return std::islessgreater(one.epoch, other.epoch) ? one.epoch < other.epoch : one.step < other.step;
  };
  for (std::optional<Point> dropped; !points.empty() && !is_before(points.back(), to) &&
                                     !(dropped && is_before(*dropped, points.back()));) {
    dropped = points.back();
    points.pop_back();
  }
  for (std::optional<Point>* extreme : {&lowest, &highest}) {
    if (*extreme && (points.empty() || (*extreme)->report > points.back().report)) extreme->reset();
  }
  for (const Point& point : points) NoteExtremes(point);
}

SeriesSet::Series* SeriesSet::FindOrAdd(Origin origin, std::string_view name) {
  auto& index = indexes_.at(origin);
  if (const auto found = index.find(name); found != index.end()) return &series_[found->second];
  if (index.size() >= kMaxNames && std::ranges::count(kept_, name) == 0) {
    truncated_ = true;
    return nullptr;
  }
  index.emplace(name, series_.size());
  return &series_.emplace_back(Series{std::string(name), origin});
}

const SeriesSet::Series* SeriesSet::Find(Origin origin, const std::string& name) const {
  const auto found = indexes_.at(origin).find(name);
  return found == indexes_.at(origin).end() ? nullptr : &series_[found->second];
}

void SeriesSet::Add(const Report& report) {
  constexpr size_t kMaxAttempts = 20;
  first_reports_.try_emplace(report.attempt, report.micros);
  if (first_reports_.size() > kMaxAttempts) first_reports_.erase(first_reports_.begin());
  Series* series = FindOrAdd(report.origin, report.name);
  if (series == nullptr || (report.pass != 0 && report.pass == series->closed_pass)) return;
  // A line that is printed beside a bar is taken for the result of the bar's pass.
  if (report.pass == 0 && series->live) series->closed_pass = series->live_pass;
  if (report.pass == 0 || report.pass == series->live_pass) series->live.reset();
  series->Settle();
  series->printed |= report.pass == 0;

  const auto& [step, epoch] = report.position;
  if (step || (epoch && series->axis != "step")) series->axis = step ? "step" : "epoch";
  Point point{0, 0, epoch.value_or(NAN), report.value, report.micros, report.attempt};
  const std::vector<Point>& points = series->points;
  if (const std::optional<double>& own = series->axis == "step" ? step : epoch) {
    point.step = *own;
    if (!points.empty() && points.back().attempt != report.attempt) series->Rewind(point);
  } else {
    point.step = (points.empty() ? 0 : points.back().step) + (series->axis == "report" ? 1 : 0);
  }
  if (report.pass == 0) return series->Append(point);
  series->live = point;
  series->live_pass = report.pass;
}

void SeriesSet::RenameLogged(const std::string& from, const std::string& to) {
  auto& index = indexes_.at(pb::SeriesState::LOGGER);
  if (!index.contains(from) || from == to) return;
  const size_t at = index.extract(from).mapped();
  if (index.emplace(to, at).second) {
    series_[at].name = to;
    return;
  }
  const Series moved = std::move(series_[at]);
  series_.erase(series_.begin() + static_cast<ptrdiff_t>(at));
  for (auto& each : indexes_) {
    for (auto& [name, place] : each) place -= place > at ? 1 : 0;
  }
  for (const Point& point : moved.points) {
    const Position position{point.step, std::isnan(point.epoch) ? std::nullopt : std::optional(point.epoch)};
    Add({to, point.value, position, point.micros, point.attempt, pb::SeriesState::LOGGER});
  }
}

void SeriesSet::EndPass(uint64_t pass) {
  for (Series& series : series_) {
    if (pass == 0 || series.live_pass == pass) series.Settle();
  }
}

std::string SeriesSet::ShownName(const Series& series) const {
  const Series* output = Find(pb::SeriesState::OUTPUT, series.name);
  if (output == nullptr) output = Find(pb::SeriesState::OTHER_RANK, series.name);
  if (series.origin == pb::SeriesState::LOGGER)
    return output != nullptr && output->printed ? series.name + " (file)" : series.name;
  const bool is_logged = Find(pb::SeriesState::LOGGER, series.name) != nullptr;
  return output == &series && (series.printed || !is_logged) ? series.name : "";
}

pb::Metric::Point SeriesSet::ToMessage(const Point& point) {
  pb::Metric::Point message;
  message.set_report(point.report);
  message.set_step(point.step);
  if (!std::isnan(point.epoch)) message.set_epoch(point.epoch);
  if (std::isfinite(point.value)) message.set_value(point.value);
  *message.mutable_time() = ToTimestamp(point.micros);
  message.set_attempt(point.attempt);
  return message;
}

SeriesSet::Point SeriesSet::FromMessage(const pb::Metric::Point& point) {
  return {point.report(),
          point.step(),
          point.has_epoch() ? point.epoch() : NAN,
          point.has_value() ? point.value() : NAN,
          ToMicros(point.time()),
          point.attempt()};
}

void SeriesSet::Series::Describe(pb::Metric& metric, bool with_points) const {
  metric.set_axis(axis);
  if (!points.empty()) metric.set_count(points.back().report);
  if (!points.empty() && std::isfinite(points.back().value)) metric.set_latest(points.back().value);
  if (lowest) metric.set_min(lowest->value);
  if (highest) metric.set_max(highest->value);
  if (!with_points) return;
  for (const Point& point : points) *metric.add_points() = ToMessage(point);
}

pb::MetricList SeriesSet::EmptyList() const {
  pb::MetricList list;
  list.set_truncated(truncated_);
  for (const auto& [attempt, micros] : first_reports_)
    (*list.mutable_first_reports())[attempt] = ToTimestamp(micros);
  return list;
}

pb::MetricList SeriesSet::List(const std::vector<std::string>* with_points) const {
  pb::MetricList list = EmptyList();
  for (const Series& series : series_) {
    const std::string name = ShownName(series);
    if (name.empty()) continue;
    pb::Metric& metric = *list.add_metrics();
    metric.set_name(name);
    metric.set_live(series.live.has_value());
    // Steps that start again, as in each epoch or for a second `fit`, are no axis.
    const bool counts_reports =
        !std::ranges::is_sorted(series.points, {}, &Point::step) ||
        (series.live && !series.points.empty() && series.live->step < series.points.back().step);
    std::optional<Series> settled;
    if (series.live || counts_reports) settled.emplace(series).Settle();
    if (counts_reports) {
      settled->axis = "report";
      for (Point& point : settled->points) point.step = static_cast<double>(point.report);
    }
    (settled ? *settled : series)
        .Describe(metric, with_points == nullptr || std::ranges::count(*with_points, name) != 0);
  }
  return list;
}

void SeriesSet::Save(pb::MetricsCheckpoint& saved) const {
  *saved.mutable_list() = EmptyList();
  for (const Series& series : series_) {
    pb::Metric& metric = *saved.mutable_list()->add_metrics();
    metric.set_name(series.name);
    series.Describe(metric, true);
    pb::SeriesState& state = *saved.add_series();
    state.set_origin(series.origin);
    state.set_printed(series.printed);
    if (series.lowest) *state.mutable_lowest() = ToMessage(*series.lowest);
    if (series.highest) *state.mutable_highest() = ToMessage(*series.highest);
    if (series.live) *state.mutable_live() = ToMessage(*series.live);
    state.set_live_pass(series.live_pass);
    state.set_closed_pass(series.closed_pass);
  }
}

void SeriesSet::Restore(const pb::MetricsCheckpoint& saved) {
  truncated_ = saved.list().truncated();
  for (const auto& [attempt, time] : saved.list().first_reports()) first_reports_[attempt] = ToMicros(time);
  for (int at = 0; at < saved.list().metrics_size(); ++at) {
    const pb::Metric& metric = saved.list().metrics(at);
    const pb::SeriesState& state =
        at < saved.series_size() ? saved.series(at) : pb::SeriesState::default_instance();
    indexes_.at(state.origin()).emplace(metric.name(), series_.size());
    Series& series =
        series_.emplace_back(Series{metric.name(), state.origin(), metric.axis(), state.printed()});
    for (const pb::Metric::Point& point : metric.points()) series.points.push_back(FromMessage(point));
    if (state.has_lowest()) series.lowest = FromMessage(state.lowest());
    if (state.has_highest()) series.highest = FromMessage(state.highest());
    if (state.has_live()) series.live = FromMessage(state.live());
    series.live_pass = state.live_pass();
    series.closed_pass = state.closed_pass();
    if (at < saved.series_size()) continue;
    // 0.1.0 numbered the reports, and did not say which were the extremes.
    series.axis = "report";
    series.printed = true;
    for (Point& point : series.points) point.step = static_cast<double>(point.report);
    if (metric.has_min()) series.lowest = Point{.value = metric.min()};
    if (metric.has_max()) series.highest = Point{.value = metric.max()};
  }
}

size_t SeriesSet::bytes() const {
  constexpr size_t kPerName = 512;
  size_t total = 0;
  for (const Series& series : series_) total += kPerName + series.points.capacity() * sizeof(Point);
  return total;
}

}  // namespace muster::metrics
