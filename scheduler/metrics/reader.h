// Metrics are derived from the stored logs, so they are as durable as those and cost nothing until somebody
// asks. Not thread-safe, and it blocks.
#pragma once

#include <array>
#include <functional>
#include <list>

#include "joblog/log_frames.h"
#include "joblog/log_lines.h"
#include "joblog/metric_lines.h"
#include "scheduler/metrics/series.h"

namespace muster::metrics {

inline constexpr uint32_t kCheckpointVersion = 1;

struct Source {
  uint64_t job = 0;
  // The newest, and whether all its output is there.
  uint32_t attempt = 0;
  bool ended = false;
  // The log of the reporting process in an attempt.
  std::function<Result<std::string>(uint32_t attempt)> path_of;
  std::string checkpoint_path;
  bool from_file = false;
  std::vector<std::string> patterns = {};
  std::vector<std::string> kept_names = {};
};

// Reads one job's logs, through all its attempts.
class Follower {
 public:
  // It goes on from the checkpoint, if there is one that it can read.
  Follower(const Source& source, MetricScanner scanner);

  // Reads a few MiB at most. True once it has read all there is.
  Result<bool> CatchUp(const Source& source);
  [[nodiscard]] const SeriesSet& series() const { return series_; }
  [[nodiscard]] size_t bytes() const;

 private:
  Result<bool> ReadSegment(const Source& source);
  void Feed(LogChannel channel, std::string_view text);
  void EndLines();
  void Save(const std::string& path);

  MetricScanner scanner_;
  SeriesSet series_;
  std::array<LineAssembler, kLogChannels> lines_;
  // After a gap, a channel's first line may have lost its start.
  std::array<bool, kLogChannels> is_cut_{};
  uint32_t attempt_ = 0;
  uint64_t offset_ = 0;
  uint64_t unsaved_bytes_ = 0;
  int64_t micros_ = 0;
};

// Keeps the followers of the jobs that were asked about last.
class Reader {
 public:
  // Null if there is more to read: call again. What it returns is valid until the next call.
  Result<const SeriesSet*> Read(const Source& source);

 private:
  struct Entry {
    uint64_t job;
    Follower follower;
    size_t bytes = 0;
  };

  std::list<Entry> newest_first_;
  std::map<uint64_t, std::list<Entry>::iterator> by_job_;
  size_t bytes_ = 0;
};

}  // namespace muster::metrics
