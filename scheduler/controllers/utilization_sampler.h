// Samples the utilization of the cluster and of each running job at intervals, into a monitor::History. The
// history's files are handled on a worker thread.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"
#include "scheduler/monitor/history.h"

namespace muster::scheduler {

class UtilizationSampler {
 public:
  UtilizationSampler(net::Executor& loop, Engine& engine, const Config& config);

  // Reads the series of job `id`, or of monitor::kCluster. Calls `done` later, on the event loop's thread.
  void Read(uint64_t id, uint32_t span_s, std::function<void(Result<pb::Series>)> done);
  // Writes all series to their files, and blocks until that is done. Call before the scheduler stops.
  void Save();
  // How many jobs have ended in `state` since the scheduler started.
  [[nodiscard]] uint64_t Ended(pb::JobState::Value state) const { return ended_.at(state); }

 private:
  void SampleAfter(Millis delay);
  void TakeSamples(const Committed& committed);

  net::Executor& loop_;
  Engine& engine_;
  const Config& config_;
  net::Timer timer_;
  std::array<uint64_t, pb::JobState::Value_ARRAYSIZE> ended_{};
  // The jobs that the history has in memory.
  std::set<uint64_t> sampled_;
  monitor::History history_;
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler
