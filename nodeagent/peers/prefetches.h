// Fills the caches for jobs that wait for this node. Each prefetch is a replica in STATE_DIR/prefetch that
// the scheduler hears nothing of, and that is deleted once it is prepared. Use it on the event loop's thread;
// it must live until the process ends.
#pragma once

#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class Prefetches {
 public:
  // `on_done` is called when a prefetch has ended.
  Prefetches(net::EventLoop& loop, Replicas::NodeContext node, GpuMonitor& gpus, net::Task on_done);

  // For the prefetches that begin from now on.
  void SetScheduler(std::string address) { node_.scheduler = std::move(address); }

  // Ends those that an earlier agent has left.
  void Start();
  void Begin(pb::Prepare order, const NodeResources& resources);
  void End(uint64_t job);
  void EndAll();

 private:
  Replicas& Open();
  void OnStatus(const Replica& replica);

  net::EventLoop& loop_;
  Replicas::NodeContext node_;
  GpuMonitor& gpus_;
  net::Task on_done_;
  std::optional<Replicas> replicas_;
  // Gives each a directory of its own, since that of the one before may still be there.
  uint32_t count_ = 0;
};

}  // namespace muster::agent
