// Extracts a job's metrics from its stored logs, so metrics are as durable as logs and cost nothing until
// somebody asks for them. Not thread-safe, and the calls block.
#pragma once

#include <array>
#include <functional>
#include <list>

#include "joblog/findings.h"
#include "joblog/log_frames.h"
#include "scheduler/metrics/stream.h"

namespace muster::metrics {

inline constexpr uint32_t kCheckpointVersion = 1;

struct Log {
  std::string path;
  // How long the file is known to be. If it has less, its end is damaged.
  uint64_t known_size = 0;
};

struct Source {
  uint64_t job = 0;
  // The job's newest attempt, and whether all output of that attempt has been stored.
  uint32_t attempt = 0;
  bool ended = false;
  // Returns the log of the process that reports metrics in `attempt`.
  std::function<Result<Log>(uint32_t attempt)> log_of;
  // The file in which a Follower saves its progress.
  std::string checkpoint_path;
  // The metrics come from the job's metrics file instead of its output.
  bool from_file = false;
  std::vector<std::string> patterns = {};
  std::vector<std::string> kept_names = {};
  // The logs of the attempts below this number have expired, so only the checkpoint has their metrics.
  uint32_t first_logged_attempt = 0;
  // The read fails unless it can write the checkpoint, as it must before the logs expire.
  bool saves = false;
  // Called with `checkpoint_path` whenever that has been written.
  std::function<void(const std::string&)> on_saved = {};
};

// Reads one job's logs, through all its attempts.
class Follower {
 public:
  // Continues from the file at `source.checkpoint_path`, if that can be read.
  Follower(const Source& source, MetricScanner scanner);

  // Reads a few MiB at most. True once it has read all there is.
  Result<bool> CatchUp(const Source& source);
  // `with_points` is as for SeriesSet::List.
  [[nodiscard]] pb::MetricList List(const std::vector<std::string>* with_points) const;
  // What the newest attempt has run on.
  [[nodiscard]] const Software& software() const { return software_; }
  [[nodiscard]] bool met_damage() const { return !damaged_.empty(); }
  [[nodiscard]] size_t bytes() const;

 private:
  Result<bool> ReadSegment(const Source& source);
  void ReadFindings(std::string_view text);
  Stream::Sink Sink() { return {scanner_, series_, micros_, attempt_}; }
  void EndLines();
  Status Save(const Source& source);

  MetricScanner scanner_;
  SeriesSet series_;
  // By LogChannel.
  std::array<Stream, 3> streams_ = {Stream(0, false), Stream(1, false), Stream(2, true)};
  // The unfinished line of LogChannel::kFindings.
  std::string finding_;
  Software software_;
  uint32_t attempt_ = 0;
  uint64_t offset_ = 0;
  uint64_t unsaved_bytes_ = 0;
  int64_t micros_ = 0;
  // The path of a file that has lost some of the metrics. Empty if none has.
  std::string damaged_;
  bool has_lost_checkpoint_ = false;
};

// Caches the Followers of the jobs that were asked about most recently, in bounded memory.
class Reader {
 public:
  // Null if there is more to read: call again. The result is valid until the next call.
  Result<const Follower*> Read(const Source& source);

 private:
  struct Entry {
    uint64_t job;
    Follower follower;
    size_t bytes = 0;
    // It has met damage, which may have been repaired by the next read.
    bool is_stale = false;
  };

  std::list<Entry> newest_first_;
  std::map<uint64_t, std::list<Entry>::iterator> by_job_;
  size_t bytes_ = 0;
};

}  // namespace muster::metrics
