// Polls a node's GPUs for usage, faults and foreign processes. The driver is asked on other threads; calls
// and callbacks are on the event loop's thread.
#pragma once

#include <map>

#include "common/net/event_loop.h"
#include "nodeagent/inventory/driver.h"

namespace muster::agent {

// Describes the Xid error if the GPU must not be used after it. Nullopt for any other Xid.
std::optional<std::string> FatalXid(uint32_t xid);

class GpuMonitor {
 public:
  // Maps a GPU's UUID to the supervisor pid of the replica that holds the GPU.
  using Holders = std::map<std::string, pid_t>;

  struct Setup {
    std::shared_ptr<const Driver> driver;
    std::vector<HostGpu> gpus;
    std::string boot_id;
    Millis interval;
    // A GPU that has no job but more memory in use than this is reported as busy.
    uint64_t idle_memory_mib;
  };

  // `on_news` is called when the scheduler must be told at once: a GPU has become busy or free, has a fault,
  // or its defect has changed. The monitor must live until the process ends.
  GpuMonitor(net::EventLoop& loop, Setup setup, std::function<Holders()> holders, net::Task on_news);

  // Polls the GPUs, and calls `done` once there are readings that were begun after this call.
  void Refresh(net::Task done);
  // The latest readings, by UUID.
  [[nodiscard]] const std::map<std::string, pb::GpuReading>& readings() const { return readings_; }
  // Why the node should take no work: the driver hangs. Empty otherwise.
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
