// The CPUs that the agent may use, and which of them a replica should get.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace muster::agent {

struct Cpu {
  uint32_t id;
  uint32_t numa_node;
};

// The CPUs that this process may run on, with neighbours adjacent: a core's threads, then the cores that
// share a cache, and so on.
std::vector<Cpu> ListCpus();

// Chooses `count` CPUs for a replica, an equal share near each of its GPUs. `near` has the NUMA node of each
// GPU. A replica without GPUs is served from the end of `cpus`. CPUs in `taken` are chosen only if too few
// others are free.
std::vector<uint32_t> ChooseCpus(const std::vector<Cpu>& cpus, std::set<uint32_t> taken,
                                 const std::vector<uint32_t>& near, uint32_t count);

}  // namespace muster::agent
