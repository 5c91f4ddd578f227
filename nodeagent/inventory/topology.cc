#include "nodeagent/inventory/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <optional>

namespace muster::agent {

std::vector<Cpu> ListCpus() {
  std::vector<Cpu> cpus;
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return cpus;
  hwloc_bitmap_t allowed = hwloc_bitmap_alloc_full();
  if (hwloc_topology_load(topology) == 0) {
    if (hwloc_topology_is_thissystem(topology) != 0) {
      hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD);
    }
    for (hwloc_obj_t unit = nullptr;
         (unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit)) != nullptr;) {
      if (hwloc_bitmap_isset(allowed, unit->os_index) == 0) continue;
      cpus.push_back({unit->os_index, static_cast<uint32_t>(std::max(hwloc_bitmap_first(unit->nodeset), 0))});
    }
  }
  hwloc_bitmap_free(allowed);
  hwloc_topology_destroy(topology);
  return cpus;
}

std::vector<uint32_t> ChooseCpus(const std::vector<Cpu>& cpus, std::set<uint32_t> taken,
                                 const std::vector<uint32_t>& near, uint32_t count) {
  std::vector<Cpu> order = cpus;
  if (near.empty()) std::ranges::reverse(order);
  std::set<uint32_t> chosen;
  const auto take = [&](size_t up_to, std::optional<uint32_t> numa_node) {
    for (const Cpu& cpu : order) {
      if (chosen.size() < up_to && !taken.contains(cpu.id) &&
          numa_node.value_or(cpu.numa_node) == cpu.numa_node) {
        chosen.insert(cpu.id);
      }
    }
  };
  for (size_t gpu = 0; gpu < near.size(); ++gpu) take(count * (gpu + 1) / near.size(), near[gpu]);
  take(count, std::nullopt);
  taken.clear();
  take(count, std::nullopt);
  return {chosen.begin(), chosen.end()};
}

}  // namespace muster::agent
