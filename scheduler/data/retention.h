// Periodically removes the records and logs of finished jobs beyond the RetentionLimits, oldest first.
// Checkpoints and outputs on a shared path stay. A job with files in the blob store or on a node loses only
// its logs.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/data/job_files.h"
#include "scheduler/data/job_metrics.h"

namespace muster::scheduler {

class Retention {
 public:
  Retention(net::Executor& loop, Engine& engine, JobFiles& files, JobMetrics& metrics, const Config& config);

 private:
  using Jobs = std::vector<store::FinishedJob>;

  void LookLater();
  // The jobs that are to lose something, oldest first. Runs on the worker's thread.
  [[nodiscard]] Result<Jobs> ChooseJobs(Millis uptime) const;
  void Expire(const std::shared_ptr<const Jobs>& jobs, size_t next);
  void ExpireLogs(const pb::JobRecord& job);

  net::Executor& loop_;
  Engine& engine_;
  JobFiles& files_;
  JobMetrics& metrics_;
  const std::string log_dir_;
  const RetentionLimits limits_;
  net::Timer timer_;
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler
