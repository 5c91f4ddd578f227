// A copy of what is free on each node, cheap to make and to try things on.
#pragma once

#include <bitset>
#include <vector>

#include "jobspec/model/limits.h"
#include "scheduler/policy/rules.h"
#include "scheduler/policy/supply.h"

namespace muster::policy {

// By position in Host.gpus.
using GpuSet = std::bitset<jobspec::kMaxGpus>;

// A placement. It is valid for as long as Supply.hosts_version stays.
struct NodeAllocation {
  size_t node = 0;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  GpuSet gpus = {};
  bool exclusive = false;
};
using NodeAllocations = std::vector<NodeAllocation>;

// It points into its supply.
struct NodeFree {
  void Take(const NodeAllocation& node_allocation);
  void Give(const NodeAllocation& node_allocation);
  // Leaves what is free in both.
  void Narrow(const NodeFree& other);

  const std::string* name = nullptr;
  const Host* host = nullptr;
  bool open = false;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  int64_t gpu_count = 0;
  int64_t placement_count = 0;
  int64_t exclusive_count = 0;
  GpuSet gpus = {};
};
// One for each host, in their order.
using FreeMap = std::vector<NodeFree>;

enum class Horizon {
  kNow,

  kWhenIdle,  // Once all jobs have ended, without the nodes that are out.
  kEver,      // The same, with them.
};

FreeMap SnapshotFree(const Supply& supply, Horizon horizon);
void Take(FreeMap& free_map, const NodeAllocations& node_allocations);
void Give(FreeMap& free_map, const NodeAllocations& node_allocations);

// Leaves out what is vacant, unknown or blocked.
NodeAllocations ToNodeAllocations(const pb::Allocation& allocation, const FreeMap& free_map);
pb::Allocation ToAllocation(const NodeAllocations& node_allocations, const FreeMap& free_map);
Amount AmountOf(const NodeAllocations& node_allocations);
Amount AmountOf(const pb::Allocation& allocation);

}  // namespace muster::policy
