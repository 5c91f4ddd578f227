#include "nodeagent/inventory/inventory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::agent {
namespace {

// The kernel of a Grace host counts its GPUs' memory as its own.
uint64_t MemoryMib(const pb::GpuListing& host) {
  const uint64_t all = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) >> 20;
  uint64_t of_gpus = 0;
  for (const pb::HostGpu& gpu : host.gpus()) of_gpus += gpu.is_numa_node() ? gpu.about().memory_mib() : 0;
  return of_gpus < all ? all - of_gpus : all;
}

// The agent has `count` of the host's GPUs, from `first` on.
void Describe(const pb::HostGpu& real, const std::vector<Cpu>& cpus, size_t first, size_t count,
              pb::Gpu& gpu) {
  gpu = real.about();
  gpu.clear_distances();
  for (size_t other = first; other < first + count && std::cmp_less(other, real.about().distances_size());
       ++other)
    gpu.add_distances(real.about().distances(static_cast<int>(other)));
  const auto near = std::ranges::find_first_of(cpus, real.near_cpus(), {}, &Cpu::id);
  if (near != cpus.end()) gpu.set_numa_node(near->numa_node);
}

}  // namespace

NodeResources ChooseResources(const std::string& node, const ResourceOverrides& overrides,
                              const std::vector<Cpu>& cpus, const pb::GpuListing& host) {
  NodeResources resources{.host = host};
  pb::Inventory& inventory = resources.inventory;
  inventory.set_cpus(overrides.cpus.value_or(cpus.empty() ? sysconf(_SC_NPROCESSORS_ONLN) : cpus.size()));
  if (inventory.cpus() == 0) return resources;
  inventory.set_memory_mib(overrides.memory_mib.value_or(MemoryMib(host)));
  if (const ptrdiff_t each = std::ssize(cpus) / overrides.slots; inventory.cpus() <= each) {
    resources.cpus.assign(cpus.begin() + overrides.slot * each, cpus.begin() + (overrides.slot + 1) * each);
  }
  const uint32_t count = overrides.gpus.value_or(host.gpus_size() / overrides.slots);
  if (overrides.gpus != 0U) *inventory.mutable_warnings() = host.warnings();
  inventory.set_driver(host.driver());
  const size_t first = resources.first_gpu = size_t{overrides.slot} * count;
  for (uint32_t index = 0; index < count; ++index) {
    const bool is_real = std::cmp_less(first + index, host.gpus_size());
    if (!is_real && !overrides.simulate_gpus) {
      inventory.add_warnings(
          Format("gpus is {}, but only {} found for this agent", count, Count(index, "GPU")));
      break;
    }
    pb::Gpu& gpu = *inventory.add_gpus();
    if (is_real) {
      Describe(resources.gpus.emplace_back(host.gpus(static_cast<int>(first + index))), cpus, first, count,
               gpu);
    } else {
      gpu.set_uuid(Format("GPU-simulated-{}-{}", node, index));
      gpu.set_model("Simulated");
      gpu.set_simulated(true);
    }
    gpu.set_index(index);
    gpu.set_sharable(overrides.gpu_sharing && (gpu.sharable() || gpu.simulated()));
  }
  if (!resources.gpus.empty()) inventory.set_gpu_vendor(host.vendor());
  if (!resources.gpus.empty() && !host.nvlink_domain().empty())
    (*inventory.mutable_labels())["nvlink"] = host.nvlink_domain();
  return resources;
}

std::optional<uint64_t> LowMemoryLock() {
  constexpr rlim_t kEnough = rlim_t{1} << 30;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur < kEnough ? std::optional(limit.rlim_cur) : std::nullopt;
}

Result<std::string> BootId() {
  MUSTER_ASSIGN(const std::string id, ReadFile("/proc/sys/kernel/random/boot_id", 1024));
  return std::string(Trim(id));
}

}  // namespace muster::agent
