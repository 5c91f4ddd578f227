// Removes the records and logs of finished jobs, oldest first. Checkpoints and outputs stay, and so
// does a job that has them in the blob store.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/engine/engine.h"

namespace muster::server {

class Retention {
 public:
  Retention(net::Executor& loop, Engine& engine, std::string log_dir, RetentionLimits limits);

 private:
  void LookLater(Millis delay);
  // On the worker's thread.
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
