// Decides which CPUs, memory and GPUs this agent offers to the scheduler.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"

#include "nodeagent/inventory/topology.h"
#include "proto/gpu_helper.pb.h"

namespace muster::agent {

// Configured values that replace what the agent detects.
struct ResourceOverrides {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint32_t> gpus;
  // `slots` agents divide the host's CPUs and GPUs between them, and this one is number `slot`, from 0.
  uint32_t slot = 0;
  uint32_t slots = 1;
  // Makes up GPUs if `gpus` is more than the host has.
  bool simulate_gpus = false;
  // Jobs may have a part of a GPU.
  bool gpu_sharing = false;
};

// This agent's part of the host.
struct NodeResources {
  // Lacks the address, interface and limits, which are added later.
  pb::Inventory inventory;
  // The CPUs that replicas are pinned to. Empty, so that none is pinned, if the agent offers more CPUs than
  // it has.
  std::vector<Cpu> cpus;
  // The agent's real GPUs, without simulated ones.
  std::vector<pb::HostGpu> gpus;
  // All GPUs of the host, including those of other agents.
  pb::GpuListing host = {};
  // The position among the host's GPUs at which this agent's begin.
  size_t first_gpu = 0;
};

// With fewer GPUs than `overrides` asks for, the inventory has those that there are, and a warning.
NodeResources ChooseResources(const std::string& node, const ResourceOverrides& overrides,
                              const std::vector<Cpu>& cpus, const pb::GpuListing& host);
// The limit on locked memory that jobs inherit, in bytes, if it is too low for RDMA. Nullopt otherwise.
std::optional<uint64_t> LowMemoryLock();
// The kernel's boot id, which changes with every boot.
Result<std::string> BootId();

}  // namespace muster::agent
