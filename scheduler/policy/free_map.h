// A copy of what is free on each node, which is cheap to make and to try placements on.
#pragma once

#include <bitset>
#include <vector>

#include "jobspec/model/limits.h"
#include "scheduler/policy/rules.h"
#include "scheduler/policy/supply.h"

namespace muster::policy {

// A set of one node's GPUs, by position in Host::gpus.
using GpuSet = std::bitset<jobspec::kMaxGpus>;

// One replica's resources on one node. `node` is a position in the FreeMap, so this is valid only while
// Supply::hosts_version is unchanged.
struct NodeAllocation {
  size_t node = 0;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  GpuSet gpus = {};
  bool exclusive = false;
  // In thousandths: how much of each of `gpus` it takes.
  int64_t gpu_part = jobspec::kWholeGpu;
};
using NodeAllocations = std::vector<NodeAllocation>;

// What is free on one node. `name` and `host` point into the Supply that the snapshot was taken from.
struct NodeFree {
  void Take(const NodeAllocation& node_allocation);
  void Give(const NodeAllocation& node_allocation);
  // Keeps only what is also free in `other`.
  void Narrow(const NodeFree& other);
  // In thousandths: how much is free of the GPU at this position.
  [[nodiscard]] int64_t FreePart(size_t gpu) const;
  // Leaves `gpu_count` to the caller.
  void SetFreePart(size_t gpu, int64_t part);
  // Whether the allocation's GPUs, or its parts of them, are free.
  [[nodiscard]] bool HasGpusFor(const NodeAllocation& node_allocation) const;
  // Nothing of these GPUs is free any more.
  void Withhold(const GpuSet& withheld);

  const std::string* name = nullptr;
  const Host* host = nullptr;
  // Whether replicas may be placed on the node.
  bool open = false;
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  int64_t gpu_count = 0;
  int64_t placement_count = 0;
  int64_t exclusive_count = 0;
  // The GPUs that are wholly free. `gpu_count` is their number.
  GpuSet gpus = {};
  // The GPUs of which jobs hold parts: the position of each, and the thousandths that are left.
  std::vector<std::pair<size_t, int64_t>> shared = {};
};
// One entry per host, in the order of Supply::hosts.
using FreeMap = std::vector<NodeFree>;

// The moment that a FreeMap describes.
enum class Horizon {
  kNow,

  kWhenIdle,  // Once all jobs have ended, without the nodes and GPUs that are out of service.
  kEver,      // Once all jobs have ended, with every node and GPU in service.
};

FreeMap SnapshotFree(const Supply& supply, Horizon horizon);
// Brings one node of a snapshot at Horizon::kNow up to date. Ignores an unknown node.
void SnapshotAgain(const Supply& supply, const std::string& node, FreeMap& free_map);
// What is left to borrow of Supply::spares. All other nodes are closed.
FreeMap SnapshotLendable(const Supply& supply);
void Take(FreeMap& free_map, const NodeAllocations& node_allocations);
void Give(FreeMap& free_map, const NodeAllocations& node_allocations);

// Leaves out vacant placements, unknown nodes and blocked GPUs.
NodeAllocations ToNodeAllocations(const pb::Allocation& allocation, const FreeMap& free_map);
pb::Allocation ToAllocation(const NodeAllocations& node_allocations, const FreeMap& free_map);
Amount AmountOf(const NodeAllocations& node_allocations);
Amount AmountOf(const pb::Allocation& allocation);
// Like AmountOf, but it counts as no job.
Amount SizeOf(const pb::Allocation& allocation);
Amount SizeOf(const NodeAllocation& node_allocation);

}  // namespace muster::policy
