// Reads the metrics in one stream of a process's output: its lines, and the progress bars that it redraws.
// A bar gives one value of each metric for each pass.
#pragma once

#include "scheduler/metrics/series.h"

namespace muster::metrics {

class Stream {
 public:
  // Where the values go, and when they were printed.
  struct Sink {
    const MetricScanner& scanner;
    SeriesSet& series;
    int64_t micros;
    uint32_t attempt;
  };

  // `number` tells this stream's passes from those of the job's other streams, and is below 8.
  explicit Stream(uint32_t number, bool is_file) : number_(number), is_file_(is_file) {}

  void Feed(std::string_view text, const Sink& sink);
  // Takes the values of a bar that has been drawn, but not yet ended by the next drawing.
  void Peek(const Sink& sink);
  // Ends the last line, and forgets all bars.
  void End(const Sink& sink);
  // Output is missing here, so the line so far and the rest of the next line do not count.
  void Cut();

  void Save(pb::MetricsCheckpoint& saved) const;
  // Takes what Save has added as number `at`.
  void Restore(const pb::MetricsCheckpoint& saved, int at);
  [[nodiscard]] size_t bytes() const { return unfinished_.capacity(); }

 private:
  void Assemble(std::string_view text, const Sink& sink);

  uint32_t number_;
  bool is_file_;
  pb::StreamState state_;
  // The text since the last line feed or carriage return.
  std::string unfinished_;
  bool is_cut_ = false;
};

}  // namespace muster::metrics
