// What this host can offer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "nodeagent/inventory/driver.h"
#include "nodeagent/inventory/topology.h"
#include "proto/node.pb.h"

namespace muster::agent {

// Where the administrator's word differs from what the host has.
struct ResourceOverrides {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> gpus;
  // This agent is number `slot`, from 0, of `slots` that divide the host's CPUs and GPUs between them.
  uint32_t slot = 0;
  uint32_t slots = 1;
  bool simulate_gpus = false;
};

// This agent's part of the host.
struct NodeResources {
  // Without address, interface and limits.
  pb::Inventory inventory;
  // None if it offers more than it has, so that jobs cannot be given their own.
  std::vector<Cpu> cpus;
  // Those that are not simulated.
  std::vector<HostGpu> gpus;
};

Result<NodeResources> ChooseResources(const std::string& node, const ResourceOverrides& overrides,
                                      const std::vector<Cpu>& cpus, const std::vector<HostGpu>& gpus);
// The locked memory that jobs can be given, if that is too little for RDMA.
std::optional<uint64_t> LowMemoryLock();
// It changes with every boot.
Result<std::string> BootId();

}  // namespace muster::agent
