// Tells a replica whose peer has failed whether its GPUs only wait for that peer. Its supervisor sees only
// the CPU, where a rank that waits for NCCL spins just like one that computes. Use it on the event loop's
// thread.
#pragma once

#include <set>

#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class SurvivorWatch {
 public:
  SurvivorWatch(net::EventLoop& loop, Replicas& replicas, GpuMonitor& gpus)
      : replicas_(replicas), gpus_(gpus), timer_(loop) {}

  // Watches the replica until it has ended. The GPUs are read every second meanwhile.
  void Include(const Replica& replica);

 private:
  void LookLater();
  void Look();

  Replicas& replicas_;
  GpuMonitor& gpus_;
  net::Timer timer_;
  std::set<std::string> keys_;
};

}  // namespace muster::agent
