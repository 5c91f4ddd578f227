#include "client/render/metric_text.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "client/term/csv.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/timestamps.h"

namespace muster::cli {
namespace {

std::string Sketch(const pb::Metric& metric) {
  constexpr int kColumns = 24;
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const int columns = std::min(metric.points_size(), kColumns);
  std::string sketch;
  for (int column = 0; column < columns && metric.max() > metric.min(); ++column) {
    const pb::Metric::Point& point =
        metric.points(column * (metric.points_size() - 1) / std::max(columns - 1, 1));
    const double height = (point.value() / 2 - metric.min() / 2) / (metric.max() / 2 - metric.min() / 2);
    sketch +=
        point.has_value() && std::isfinite(height) ? kBars.at(std::lround(height * (kBars.size() - 1))) : "!";
  }
  return sketch;
}

}  // namespace

std::string ShortNumber(double number) {
  return number == std::floor(number) && std::abs(number) < 1e15 ? Format("{}", number)
                                                                 : Format("{:.6g}", number);
}

std::string MetricsText(const google::protobuf::RepeatedPtrField<pb::Metric>& metrics) {
  Table table({"METRIC", "LATEST", "MIN", "MAX", "REPORTS"});
  for (const pb::Metric& metric : metrics) {
    table.Add({metric.name(),
               metric.has_latest() ? ShortNumber(metric.latest()) : Table::Cell("not finite", Style::kBad),
               metric.has_min() ? ShortNumber(metric.min()) : "-",
               metric.has_max() ? ShortNumber(metric.max()) : "-", std::to_string(metric.count()),
               Sketch(metric)});
  }
  return table.Text();
}

std::string PointsText(const pb::MetricList& list) {
  const bool by_epoch =
      std::ranges::all_of(list.metrics(), [](const pb::Metric& metric) { return metric.axis() == "epoch"; });
  Table table({"METRIC", by_epoch ? "EPOCH" : "STEP", "VALUE", "TIME", "ATTEMPT"});
  for (const pb::Metric& metric : list.metrics()) {
    for (const pb::Metric::Point& point : metric.points()) {
      table.Add({metric.name(), Format("{}", point.step()),
                 point.has_value() ? Format("{}", point.value()) : "not finite", FormatLocal(point.time()),
                 std::to_string(point.attempt())});
    }
  }
  return table.Text();
}

std::string PointsCsv(const pb::MetricList& list) {
  std::string csv = CsvRow({"metric", "step", "value", "time", "attempt", "epoch"});
  for (const pb::Metric& metric : list.metrics()) {
    for (const pb::Metric::Point& point : metric.points()) {
      csv += CsvRow({metric.name(), Format("{}", point.step()),
                     point.has_value() ? Format("{}", point.value()) : "", FormatUtc(point.time()),
                     std::to_string(point.attempt()), point.has_epoch() ? Format("{}", point.epoch()) : ""});
    }
  }
  return csv;
}

}  // namespace muster::cli
