// Jobs' metrics, read from their logs on a worker thread. Calls and callbacks are on the event loop's thread.
#pragma once

#include <set>

#include "scheduler/engine/engine.h"
#include "scheduler/metrics/reader.h"
#include "scheduler/mirror/mirror.h"

namespace muster::scheduler {

class JobMetrics {
 public:
  // The metrics whose points are wanted, beside the summaries. Absent means all metrics.
  using Names = std::optional<std::vector<std::string>>;
  using Done = std::function<void(Result<pb::MetricList>)>;

  JobMetrics(net::Executor& loop, const Engine& engine, std::string log_dir, Mirror& mirror)
      : loop_(loop), engine_(engine), log_dir_(std::move(log_dir)), mirror_(mirror) {}

  // Calls `done` later, with the metrics in all of the job's output that has been stored by now. With
  // `saves`, they are also written to a file, which outlasts the logs.
  void Read(const pb::JobRecord& job, Names with_points, Done done, bool saves = false);
  // Like Read without points, and also gives the software that the job's supervisor has found.
  using SummaryDone = std::function<void(Result<pb::MetricList>, Software)>;
  void ReadSummary(const pb::JobRecord& job, SummaryDone done) {
    Start(job, std::vector<std::string>(), std::move(done), false);
  }
  // Call when a chunk of output has been stored. Reads long logs as they grow, because the log quota could
  // cut out their middle before anybody asks for the metrics.
  void OnStored(const pb::LogAck& ack);

 private:
  struct Request {
    metrics::Source source;
    Names with_points;
    SummaryDone done;
  };

  void Start(const pb::JobRecord& job, Names with_points, SummaryDone done, bool saves);
  void Work(const std::shared_ptr<Request>& request);

  net::Executor& loop_;
  const Engine& engine_;
  const std::string log_dir_;
  Mirror& mirror_;
  std::set<uint64_t> catching_up_;
  metrics::Reader reader_;
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler
