// Lists and reads the host's GPUs through NVML. Any thread may call, and any call can block on a faulty GPU.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/base/result.h"
#include "nodeagent/inventory/nvml.h"
#include "proto/node.pb.h"

namespace muster::agent {

// A card, or one MIG device of it.
struct HostGpu {
  // `index` and `distances` refer to all GPUs of the host, not only to this agent's.
  pb::Gpu about;
  // The N of the card's /dev/nvidiaN.
  std::optional<uint32_t> minor = {};
  // The GPU's name in CDI specs that have no UUIDs: "3", or "3:1" for a MIG device.
  std::string cdi_name = {};
  // The CPUs that the driver reports as closest to the card.
  std::vector<uint32_t> near_cpus = {};
  // `handle` is this GPU and `card` the physical card. They differ only for a MIG device.
  nvml::Device handle = nullptr;
  nvml::Device card = nullptr;
};

class Driver {
 public:
  struct Sample {
    // Lacks the foreign processes, faults and last Xid, which GpuMonitor adds.
    pb::GpuReading reading;
    // The compute processes on the GPU.
    std::vector<uint32_t> pids = {};
    // What is wrong with the GPU at present. Empty if nothing is.
    std::string defect = {};
  };
  struct Event {
    nvml::Device card;
    // The driver's Xid error code. Absent for a double-bit memory error.
    std::optional<uint32_t> xid;
  };

  // Never fails: if the NVML library is missing or broken, the Driver has no GPUs.
  static std::shared_ptr<Driver> Load();

  [[nodiscard]] const std::vector<HostGpu>& gpus() const { return gpus_; }
  [[nodiscard]] const std::string& version() const { return version_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  [[nodiscard]] Sample Read(const HostGpu& gpu) const;
  [[nodiscard]] bool has_events() const { return events_ != nullptr; }
  // Blocks for up to 5 seconds. Returns nullopt if no error event came.
  [[nodiscard]] std::optional<Event> AwaitEvent() const;

 private:
  void ListCards();
  void AddCard(unsigned index, nvml::Device card);
  void Add(HostGpu gpu);
  void MeasureDistances();
  [[nodiscard]] std::vector<uint32_t> ProcessesOn(nvml::Device device) const;

  nvml::Api api_;
  nvml::EventSet events_ = nullptr;
  std::vector<HostGpu> gpus_;
  std::string version_;
  std::vector<std::string> warnings_;
};

}  // namespace muster::agent
