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

// Neighbours come together: a core's threads, then the cores that share a cache, and so on.
std::vector<Cpu> ListCpus();

// An equal part of `count` near each of the replica's GPUs, whose NUMA nodes are `near`. A replica without
// GPUs is served from the far end. Only if too few are free does it get some that are `taken`.
std::vector<uint32_t> ChooseCpus(const std::vector<Cpu>& cpus, std::set<uint32_t> taken,
                                 const std::vector<uint32_t>& near, uint32_t count);

}  // namespace muster::agent
