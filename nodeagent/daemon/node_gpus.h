// Ties the listing and the watching of a node's GPUs to what the node offers. Use it on the event loop's
// thread.
#pragma once

#include "nodeagent/config/config.h"
#include "nodeagent/gpus/roster.h"
#include "nodeagent/launch/replicas.h"

namespace muster::agent {

class NodeGpus {
 public:
  struct Listener {
    // The inventory of Replicas::resources has changed.
    net::Task on_inventory;
    // As in GpuMonitor::Listener.
    net::Task on_news;
    std::function<void(const std::string&)> on_notice;
  };

  // `replicas` need not be constructed before Start.
  NodeGpus(net::EventLoop& loop, const Config& config, const Replicas::NodeContext& node_context,
           Replicas& replicas, Listener listener);

  // Calls `done` when the GPUs have been listed and checked or, with a slow driver, after a few seconds.
  void Start(net::Task done);
  GpuMonitor& monitor() { return monitor_; }

 private:
  // Gives `replicas_` what the node offers by the newest listing.
  void Offer();
  bool OnListing();
  void FinishStart();

  const Config& config_;
  const Replicas::NodeContext& node_context_;
  Replicas& replicas_;
  const Listener listener_;
  const std::vector<Cpu> cpus_ = ListCpus();
  GpuRoster roster_;
  GpuMonitor monitor_;
  net::Timer patience_;
  net::Task on_started_;
};

}  // namespace muster::agent
