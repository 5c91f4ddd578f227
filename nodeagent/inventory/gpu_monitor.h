// Keeps the readings of a node's GPUs fresh. The driver is asked on other threads; calls and callbacks are
// on the event loop's.
#pragma once

#include <map>

#include "common/net/event_loop.h"
#include "nodeagent/inventory/driver.h"

namespace muster::agent {

// What a Xid means, if it is one after which the GPU must not be used.
std::optional<std::string> FatalXid(uint32_t xid);

class GpuMonitor {
 public:
  // By UUID: the supervisor of the replica that has the GPU.
  using Holders = std::map<std::string, pid_t>;

  struct Setup {
    std::shared_ptr<const Driver> driver;
    std::vector<HostGpu> gpus;
    std::string boot_id;
    Millis interval;
    // With more in use, a GPU that has no job is held back.
    uint64_t idle_memory_mib;
  };

  // `on_news` hears of what the scheduler must know at once. The monitor must live until the process ends.
  GpuMonitor(net::EventLoop& loop, Setup setup, std::function<Holders()> holders, net::Task on_news);

  // Calls back once there are readings that were begun after this call.
  void Refresh(net::Task done);
  [[nodiscard]] const std::map<std::string, pb::GpuReading>& readings() const { return readings_; }
  // Why the node should take no work, or empty.
  [[nodiscard]] std::string Trouble() const;

 private:
  void Poll();
  // On the worker's thread.
  [[nodiscard]] Driver::Sample Examine(const HostGpu& gpu, const Holders& holders) const;
  void OnSamples(const std::vector<Driver::Sample>& samples);
  void OnEvent(const Driver::Event& event);

  net::EventLoop& loop_;
  const Setup setup_;
  std::function<Holders()> holders_;
  net::Task on_news_;
  net::Timer timer_;
  std::map<std::string, pb::GpuReading> readings_;
  std::vector<net::Task> waiting_;
  std::optional<Millis> polling_since_;
  std::optional<net::Worker> worker_;
};

}  // namespace muster::agent
