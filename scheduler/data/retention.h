// Periodically removes the records and logs of finished jobs beyond the RetentionLimits, oldest first.
// Checkpoints and outputs on a shared path stay. A job with files in the blob store or on a node is not
// removed.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::server {

class Retention {
 public:
  Retention(net::Executor& loop, Engine& engine, std::string log_dir, RetentionLimits limits);

 private:
  void LookLater(Millis delay);
  // The jobs to remove. Runs on the worker's thread.
  [[nodiscard]] Result<std::vector<store::FinishedJob>> ChooseJobs() const;
  void Expire(const std::vector<store::FinishedJob>& jobs);

  net::Executor& loop_;
  Engine& engine_;
  const std::string log_dir_;
  const RetentionLimits limits_;
  net::Timer timer_;
  net::Worker worker_{loop_};
};

}  // namespace muster::server
