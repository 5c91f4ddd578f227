// A job's metrics in bounded memory: at most kMaxNames metrics of each origin, each thinned out to at most
// kMaxPoints points.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "joblog/metric_lines.h"
#include "proto/metrics.pb.h"

namespace muster::metrics {

inline constexpr size_t kMaxNames = 100;
inline constexpr size_t kMaxPoints = 1000;

struct Report {
  std::string_view name;
  double value = 0;
  Position position = {};
  int64_t micros = 0;
  uint32_t attempt = 0;
  pb::SeriesState::Origin origin = pb::SeriesState::OUTPUT;
  // Unless 0, the value is from this pass of a progress bar, and the pass's next value replaces it.
  uint64_t pass = 0;
};

class SeriesSet {
 public:
  // The metrics named in `kept` are recorded even beyond kMaxNames.
  explicit SeriesSet(std::vector<std::string> kept) : kept_(std::move(kept)) {}

  // An attempt's first report of a metric drops what earlier attempts have reported from that position on.
  void Add(const Report& report);
  // Moves a series from a logger's file to another name, which may have the points of earlier attempts.
  void RenameLogged(const std::string& from, const std::string& to);
  // Makes the values of that pass final, or those of all passes with 0.
  void EndPass(uint64_t pass);
  // The summaries of all metrics, with the points of those named in `with_points`, or of all if that is null.
  [[nodiscard]] pb::MetricList List(const std::vector<std::string>* with_points) const;
  void Save(pb::MetricsCheckpoint& saved) const;
  // Loads the result of Save into an empty set.
  void Restore(const pb::MetricsCheckpoint& saved);
  [[nodiscard]] size_t bytes() const;

 private:
  using Origin = pb::SeriesState::Origin;
  struct Point {
    uint64_t report;
    double step;
    // NaN if there is none.
    double epoch;
    double value;
    int64_t micros;
    uint32_t attempt;
  };
  struct Series {
    void Append(Point point);
    void Rewind(const Point& to);
    void NoteExtremes(const Point& point);
    void Settle();
    void Describe(pb::Metric& metric, bool with_points) const;

    std::string name;
    Origin origin;
    std::string axis = "report";
    bool printed = false;
    // The points whose report is 1 more than a multiple of the stride, and then the newest point.
    std::vector<Point> points = {};
    // The other members are as in SeriesState.
    std::optional<Point> lowest = {};
    std::optional<Point> highest = {};
    std::optional<Point> live = {};
    uint64_t live_pass = 0;
    uint64_t closed_pass = 0;
  };

  static pb::Metric::Point ToMessage(const Point& point);
  static Point FromMessage(const pb::Metric::Point& point);
  Series* FindOrAdd(Origin origin, std::string_view name);
  [[nodiscard]] const Series* Find(Origin origin, const std::string& name) const;
  // Has all but the metrics.
  [[nodiscard]] pb::MetricList EmptyList() const;
  // Empty if a better source has the same metric.
  [[nodiscard]] std::string ShownName(const Series& series) const;

  std::vector<std::string> kept_;
  std::vector<Series> series_;
  // By origin and name.
  std::array<std::map<std::string, size_t, std::less<>>, pb::SeriesState::Origin_ARRAYSIZE> indexes_;
  // As in MetricList, in microseconds.
  std::map<uint32_t, int64_t> first_reports_;
  bool truncated_ = false;
};

}  // namespace muster::metrics
