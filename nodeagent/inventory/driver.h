// The host's GPUs, through NVML. Any thread may call, and any call can block on a sick GPU.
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
  // Index and distances count through all of the host's.
  pb::Gpu about;
  // The N of the card's /dev/nvidiaN.
  std::optional<uint32_t> minor = {};
  // What CDI specs without UUIDs call it: "3", or "3:1".
  std::string cdi_name = {};
  std::vector<uint32_t> near_cpus = {};
  nvml::Device handle = nullptr;
  nvml::Device card = nullptr;
};

class Driver {
 public:
  struct Sample {
    // Without strangers, faults and Xid.
    pb::GpuReading reading;
    std::vector<uint32_t> pids = {};
    // What is wrong with it for now, if anything.
    std::string defect = {};
  };
  struct Event {
    nvml::Device card;
    // Absent: a double-bit memory error.
    std::optional<uint32_t> xid;
  };

  // Without the library, or with one that fails, it has no GPUs.
  static std::shared_ptr<Driver> Load();

  [[nodiscard]] const std::vector<HostGpu>& gpus() const { return gpus_; }
  [[nodiscard]] const std::string& version() const { return version_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  [[nodiscard]] Sample Read(const HostGpu& gpu) const;
  [[nodiscard]] bool has_events() const { return events_ != nullptr; }
  // Waits up to a few seconds.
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
