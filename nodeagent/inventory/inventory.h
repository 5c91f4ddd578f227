// What this host can offer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/result.h"
#include "proto/node.pb.h"

namespace muster::agent {

// Where the administrator's word differs from what the host has.
struct Offer {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> gpus;
  // This agent is number `slot`, from 0, of `slots` that divide the host's GPUs between them.
  uint32_t slot = 0;
  uint32_t slots = 1;
  bool simulate_gpus = false;
};

// As the NVIDIA driver lists them below `driver_dir`, by bus address. None without a driver.
std::vector<pb::Gpu> ListGpus(const std::string& driver_dir = "/proc/driver/nvidia/gpus");
// Without address and interface.
Result<pb::Inventory> TakeInventory(const std::string& node, const Offer& offer,
                                    const std::vector<pb::Gpu>& gpus);
// It changes with every boot.
Result<std::string> BootId();

}  // namespace muster::agent
