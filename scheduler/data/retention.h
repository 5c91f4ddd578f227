// Periodically removes the records and logs of finished jobs beyond the RetentionLimits: the oldest of
// whoever has the most. Checkpoints and outputs on a shared path stay. A job with files in the blob store or
// on a node loses only its logs.
#pragma once

#include <map>
#include <unordered_map>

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
  // The jobs that are to lose something, oldest first. It and the next two run on the worker's thread.
  Result<Jobs> ChooseJobs(Millis uptime);
  // For each job, whether it must go so that the sum of the jobs' `costs` is within `limit`.
  std::vector<bool> FindExcess(const Jobs& jobs, const std::vector<uint64_t>& costs, uint64_t limit);
  // For each job, its user's number.
  std::vector<uint32_t> OwnersOf(const Jobs& jobs);
  void Expire(const std::shared_ptr<const Jobs>& jobs, size_t next);
  void ExpireLogs(const pb::JobRecord& job);

  net::Executor& loop_;
  Engine& engine_;
  JobFiles& files_;
  JobMetrics& metrics_;
  const std::string log_dir_;
  const RetentionLimits limits_;
  // Of the worker's thread: a number for each user, and by job, that of its user.
  std::map<std::string, uint32_t> user_numbers_;
  std::unordered_map<uint64_t, uint32_t> owners_;
  net::Timer timer_;
  net::Worker worker_{loop_};
};

}  // namespace muster::scheduler
