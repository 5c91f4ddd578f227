// Watches running jobs for stalls, stragglers and idle GPUs, and reports its findings to the core. The
// observations behind them are kept in memory only.
#pragma once

#include "scheduler/agents/stack_collector.h"
#include "scheduler/config/config.h"
#include "scheduler/diagnosis/stragglers.h"

namespace muster::scheduler {

class JobHealthMonitor {
 public:
  JobHealthMonitor(net::Executor& loop, Engine& engine, StackCollector& stack_collector,
                   const Config& config);

 private:
  struct Watch {
    diagnosis::StallDetector stall_detector;
    diagnosis::Stragglers stragglers;
    bool inspecting = false;
  };

  // A finding that has held for `age`.
  [[nodiscard]] pb::Finding NewFinding(pb::Finding::Kind kind, Millis age = {}) const;
  void LookAround();
  void Look(const pb::JobRecord& job, Watch& watch);
  void LookForStall(const pb::JobRecord& job, Watch& watch);
  void OnStacks(uint64_t id, const std::string& attempt_uid, Millis stall, const pb::Stacks& stacks);
  void LookForIdleGpus(const pb::JobRecord& job);
  // Passes `finding` to the core, unless the job already has it. A finding without a message withdraws the
  // job's finding of that kind.
  void Tell(const pb::JobRecord& job, pb::Finding finding);

  net::Executor& loop_;
  Engine& engine_;
  StackCollector& stack_collector_;
  const Config& config_;
  net::Timer timer_;
  // By the attempt's uid.
  std::map<std::string, Watch> watches_;
};

}  // namespace muster::scheduler
