// Watches running jobs for stalls, stragglers and idle GPUs, and tells the core. What it has learnt of a job
// is not stored.
#pragma once

#include "scheduler/config/config.h"
#include "scheduler/diagnosis/stragglers.h"
#include "scheduler/server/inspections.h"

namespace muster::server {

class Lookout {
 public:
  Lookout(net::EventLoop& loop, Engine& engine, Inspections& inspections, const Config& config);

 private:
  struct Watch {
    diagnosis::Rhythm rhythm;
    diagnosis::Stragglers stragglers;
    bool inspecting = false;
  };

  void LookAround();
  void Look(const pb::JobRecord& job, Watch& watch);
  void LookForStall(const pb::JobRecord& job, Watch& watch);
  void OnStacks(uint64_t id, const std::string& attempt_uid, Millis stall, const pb::Stacks& stacks);
  void LookForIdleGpus(const pb::JobRecord& job);
  // If it is news. One without a message ends that of its kind.
  void Tell(const pb::JobRecord& job, pb::Finding finding);

  Engine& engine_;
  Inspections& inspections_;
  const Config& config_;
  net::Timer timer_;
  // By the attempt's uid.
  std::map<std::string, Watch> watches_;
};

}  // namespace muster::server
