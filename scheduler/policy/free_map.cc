#include "scheduler/policy/free_map.h"

#include <algorithm>

namespace muster::policy {

namespace {

using jobspec::kWholeGpu;

bool IsPart(const NodeAllocation& node_allocation) { return node_allocation.gpu_part != kWholeGpu; }

void AddParts(const NodeAllocation& node_allocation, int sign, NodeFree& node_free) {
  for (size_t gpu = 0; gpu < node_free.host->gpus.size(); ++gpu) {
    if (node_allocation.gpus[gpu])
      node_free.SetFreePart(gpu, node_free.FreePart(gpu) + sign * node_allocation.gpu_part);
  }
}

NodeFree SnapshotOf(const std::string& name, const Host& host, Horizon horizon) {
  const bool idle = horizon == Horizon::kWhenIdle;
  const bool ever = horizon == Horizon::kEver;
  NodeFree node_free{.name = &name, .host = &host};
  node_free.open = ever || host.standing == Host::Standing::kReady ||
                   (host.standing == Host::Standing::kAway && horizon != Horizon::kNow);
  if (idle || ever) {
    node_free.cpus = host.cpus - (idle ? host.written_off_cpus : 0);
    node_free.memory_mib = host.memory_mib - (idle ? host.written_off_memory_mib : 0);
  } else {
    node_free.cpus = host.free_cpus;
    node_free.memory_mib = host.free_memory_mib;
    node_free.placement_count = host.placement_count;
    node_free.exclusive_count = host.exclusive_count;
  }
  for (size_t at = 0; at < host.gpus.size(); ++at) {
    const Host::Gpu& gpu = host.gpus[at];
    if (!ever && (gpu.blocked || (idle ? gpu.written_off : !gpu.free))) continue;
    if (gpu.shared > 0 && horizon == Horizon::kNow) {
      node_free.SetFreePart(at, kWholeGpu - gpu.shared);
      continue;
    }
    node_free.gpus[at] = true;
    ++node_free.gpu_count;
  }
  return node_free;
}

// Past the end for an unknown node.
size_t PositionOf(const std::string& node, const FreeMap& free_map) {
  const auto found = std::ranges::lower_bound(free_map, node, NaturalOrder(),
                                              [](const NodeFree& each) -> auto& { return *each.name; });
  return found != free_map.end() && *found->name == node ? found - free_map.begin() : free_map.size();
}

}  // namespace

int64_t NodeFree::FreePart(size_t gpu) const {
  if (gpus[gpu]) return kWholeGpu;
  const auto found = std::ranges::find(shared, gpu, &std::pair<size_t, int64_t>::first);
  return found == shared.end() ? 0 : found->second;
}

void NodeFree::SetFreePart(size_t gpu, int64_t part) {
  std::erase_if(shared, [&](const auto& entry) { return entry.first == gpu; });
  gpus[gpu] = part >= kWholeGpu;
  if (part != 0 && part < kWholeGpu) shared.emplace_back(gpu, part);
}

bool NodeFree::HasGpusFor(const NodeAllocation& node_allocation) const {
  GpuSet enough = gpus;
  for (const auto& [gpu, part] : shared) enough[gpu] = part >= node_allocation.gpu_part;
  return (node_allocation.gpus & ~enough).none();
}

void NodeFree::Withhold(const GpuSet& withheld) {
  gpus &= ~withheld;
  gpu_count = static_cast<int64_t>(gpus.count());
  std::erase_if(shared, [&](const auto& entry) { return withheld[entry.first]; });
}

void NodeFree::Take(const NodeAllocation& node_allocation) {
  cpus -= node_allocation.cpus;
  memory_mib -= node_allocation.memory_mib;
  if (IsPart(node_allocation)) {
    AddParts(node_allocation, -1, *this);
    gpu_count = static_cast<int64_t>(gpus.count());
  } else {
    Withhold(node_allocation.gpus);
  }
  ++placement_count;
  exclusive_count += node_allocation.exclusive ? 1 : 0;
}

void NodeFree::Give(const NodeAllocation& node_allocation) {
  cpus += node_allocation.cpus;
  memory_mib += node_allocation.memory_mib;
  if (IsPart(node_allocation) || !shared.empty()) {
    AddParts(node_allocation, +1, *this);
  } else {
    gpus |= node_allocation.gpus;
  }
  gpu_count = static_cast<int64_t>(gpus.count());
  --placement_count;
  exclusive_count -= node_allocation.exclusive ? 1 : 0;
}

void NodeFree::Narrow(const NodeFree& other) {
  cpus = std::min(cpus, other.cpus);
  memory_mib = std::min(memory_mib, other.memory_mib);
  std::vector<std::pair<size_t, int64_t>> least = shared;
  least.insert(least.end(), other.shared.begin(), other.shared.end());
  for (auto& [gpu, part] : least) part = std::min(FreePart(gpu), other.FreePart(gpu));
  gpus &= other.gpus;
  for (const auto& [gpu, part] : least) SetFreePart(gpu, part);
  gpu_count = static_cast<int64_t>(gpus.count());
  placement_count = std::max(placement_count, other.placement_count);
  exclusive_count = std::max(exclusive_count, other.exclusive_count);
}

FreeMap SnapshotFree(const Supply& supply, Horizon horizon) {
  FreeMap free_map;
  free_map.reserve(supply.hosts.size());
  for (const auto& [name, host] : supply.hosts) free_map.push_back(SnapshotOf(name, host, horizon));
  return free_map;
}

void SnapshotAgain(const Supply& supply, const std::string& node, FreeMap& free_map) {
  const auto host = supply.hosts.find(node);
  if (host != supply.hosts.end())
    free_map.at(PositionOf(node, free_map)) = SnapshotOf(host->first, host->second, Horizon::kNow);
}

void Take(FreeMap& free_map, const NodeAllocations& node_allocations) {
  for (const NodeAllocation& node_allocation : node_allocations)
    free_map[node_allocation.node].Take(node_allocation);
}

void Give(FreeMap& free_map, const NodeAllocations& node_allocations) {
  for (const NodeAllocation& node_allocation : node_allocations)
    free_map[node_allocation.node].Give(node_allocation);
}

FreeMap SnapshotLendable(const Supply& supply) {
  FreeMap free_map = SnapshotFree(supply, Horizon::kNow);
  for (NodeFree& node_free : free_map) {
    node_free.open = node_free.open && supply.spares.contains(*node_free.name);
    node_free.cpus = node_free.memory_mib = 0;
    node_free.Withhold(GpuSet().set());
  }
  pb::Allocation spares;
  pb::Allocation borrowed;
  for (const auto& [node, spare] : supply.spares) {
    *spares.add_placements() = spare.placement;
    borrowed.mutable_placements()->Add(spare.borrowed.begin(), spare.borrowed.end());
  }
  Give(free_map, ToNodeAllocations(spares, free_map));
  Take(free_map, ToNodeAllocations(borrowed, free_map));
  return free_map;
}

NodeAllocations ToNodeAllocations(const pb::Allocation& allocation, const FreeMap& free_map) {
  NodeAllocations node_allocations;
  for (const pb::Placement& placement : allocation.placements()) {
    const size_t position = PositionOf(placement.node(), free_map);
    if (position == free_map.size()) continue;
    const Host& host = *free_map[position].host;
    NodeAllocation& node_allocation = node_allocations.emplace_back(
        NodeAllocation{.node = position,
                       .cpus = placement.cpus(),
                       .memory_mib = static_cast<int64_t>(placement.memory_mib()),
                       .exclusive = placement.exclusive(),
                       .gpu_part = jobspec::PartOfEachGpu(placement)});
    for (size_t at = 0; at < host.gpus.size(); ++at) {
      const Host::Gpu& gpu = host.gpus[at];
      node_allocation.gpus[at] = !gpu.blocked && std::ranges::count(placement.gpus(), gpu.uuid) != 0;
    }
  }
  return node_allocations;
}

pb::Allocation ToAllocation(const NodeAllocations& node_allocations, const FreeMap& free_map) {
  pb::Allocation allocation;
  for (const NodeAllocation& node_allocation : node_allocations) {
    const NodeFree& node_free = free_map[node_allocation.node];
    pb::Placement& placement = *allocation.add_placements();
    placement.set_node(*node_free.name);
    placement.set_exclusive(node_allocation.exclusive);
    if (IsPart(node_allocation)) placement.set_gpu_share(jobspec::InGpus(node_allocation.gpu_part));
    placement.set_cpus(static_cast<uint32_t>(node_allocation.cpus));
    placement.set_memory_mib(node_allocation.memory_mib);
    for (size_t at = 0; at < node_free.host->gpus.size(); ++at) {
      if (node_allocation.gpus[at]) placement.add_gpus(node_free.host->gpus[at].uuid);
    }
  }
  return allocation;
}

Amount AmountOf(const NodeAllocations& node_allocations) {
  Amount amount{.jobs = 1};
  for (const NodeAllocation& node_allocation : node_allocations) amount = amount + SizeOf(node_allocation);
  return amount;
}

Amount SizeOf(const NodeAllocation& node_allocation) {
  return {static_cast<int64_t>(node_allocation.gpus.count()) * node_allocation.gpu_part,
          node_allocation.cpus};
}

Amount AmountOf(const pb::Allocation& allocation) { return SizeOf(allocation) + Amount{.jobs = 1}; }

Amount SizeOf(const pb::Allocation& allocation) {
  Amount amount;
  for (const pb::Placement& each : allocation.placements())
    amount = amount + Amount{jobspec::Milligpus(each), each.cpus()};
  return amount;
}

}  // namespace muster::policy
