// A job's metrics in bounded memory: at most kMaxNames metrics, each thinned out to at most kMaxPoints
// points.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "proto/metrics.pb.h"

namespace muster::metrics {

inline constexpr size_t kMaxNames = 100;
inline constexpr size_t kMaxPoints = 1000;

class SeriesSet {
 public:
  // The metrics named in `kept` are recorded even beyond kMaxNames.
  explicit SeriesSet(std::vector<std::string> kept) : kept_(std::move(kept)) {}

  void Add(std::string_view name, double value, int64_t micros, uint32_t attempt);
  // The summaries of all metrics, with the points of those named in `with_points`, or of all if that is null.
  [[nodiscard]] pb::MetricList List(const std::vector<std::string>* with_points) const;
  // Loads the result of List(nullptr) into an empty set.
  void Restore(const pb::MetricList& list);
  [[nodiscard]] size_t bytes() const;

 private:
  struct Point {
    uint64_t step;
    double value;
    int64_t micros;
    uint32_t attempt;
  };
  struct Series {
    pb::Metric summary;
    // The points whose step is 1 more than a multiple of the stride, and then the newest point.
    std::vector<Point> points = {};
  };

  Series* Find(std::string_view name);

  std::vector<std::string> kept_;
  std::vector<Series> series_;
  std::map<std::string, size_t, std::less<>> positions_;
  bool truncated_ = false;
};

}  // namespace muster::metrics
