// Jobs' metrics, read from their logs on a thread of its own. Calls and callbacks are on the event loop's.
#pragma once

#include <set>

#include "scheduler/engine/engine.h"
#include "scheduler/metrics/reader.h"

namespace muster::server {

class JobMetrics {
 public:
  // Whose points are wanted. Absent: all.
  using Names = std::optional<std::vector<std::string>>;
  using Done = std::function<void(Result<pb::MetricList>)>;

  JobMetrics(net::Executor& loop, const Engine& engine, std::string log_dir)
      : loop_(loop), engine_(engine), log_dir_(std::move(log_dir)) {}

  // It calls back later, with all that had been stored by now.
  void Read(const pb::JobRecord& job, Names with_points, Done done);
  // Keeps up with long logs, whose middle a quota would cut out before anybody asked.
  void OnStored(const pb::LogAck& ack);

 private:
  struct Request {
    metrics::Source source;
    Names with_points;
    Done done;
  };

  void Work(const std::shared_ptr<Request>& request);

  net::Executor& loop_;
  const Engine& engine_;
  const std::string log_dir_;
  std::set<uint64_t> catching_up_;
  metrics::Reader reader_;
  net::Worker worker_{loop_};
};

}  // namespace muster::server
