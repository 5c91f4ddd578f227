#include "nodeagent/inventory/inventory.h"

#include <sched.h>
#include <unistd.h>

#include <array>

#include "common/files.h"
#include "common/format.h"
#include "common/text.h"

namespace muster::agent {
namespace {

constexpr size_t kMaxProcFileBytes = 65536;

// Those that this process may use, and so its jobs.
uint32_t CountCpus() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) {
    return static_cast<uint32_t>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  return static_cast<uint32_t>(CPU_COUNT_S(sizeof(mask), mask.data()));
}

uint64_t MemoryMib() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) >> 20; }

std::string Field(std::string_view text, std::string_view label) {
  for (const std::string_view line : Split(text, '\n')) {
    if (line.starts_with(label)) return Printable(Trim(line.substr(label.size())));
  }
  return "";
}

}  // namespace

std::vector<pb::Gpu> ListGpus(const std::string& driver_dir) {
  std::vector<pb::Gpu> gpus;
  const auto buses = ListDir(driver_dir);
  if (!buses.ok()) return gpus;
  for (const std::string& bus : *buses) {
    const auto text = ReadFile(Format("{}/{}/information", driver_dir, bus), kMaxProcFileBytes);
    if (!text.ok()) continue;
    pb::Gpu gpu;
    gpu.set_uuid(Field(*text, "GPU UUID:"));
    gpu.set_model(Field(*text, "Model:"));
    // The driver prints question marks for a GPU that it has not initialised.
    if (gpu.uuid().starts_with("GPU-") && gpu.uuid().find('?') == std::string::npos) gpus.push_back(gpu);
  }
  return gpus;
}

Result<pb::Inventory> TakeInventory(const std::string& node, const Offer& offer,
                                    const std::vector<pb::Gpu>& gpus) {
  pb::Inventory inventory;
  inventory.set_cpus(offer.cpus.value_or(CountCpus()));
  inventory.set_memory_mib(offer.memory_mib.value_or(MemoryMib()));
  const uint32_t count = offer.gpus.value_or(gpus.size() / offer.slots);
  for (uint32_t index = 0; index < count; ++index) {
    const size_t real = size_t{offer.slot} * count + index;
    if (real >= gpus.size() && !offer.simulate_gpus) {
      return Invalid(Format("gpus is {}, but only {} found for this agent", count, Count(index, "GPU")),
                     "check the NVIDIA driver, or set `simulate_gpus: true`");
    }
    pb::Gpu& gpu = *inventory.add_gpus();
    if (real < gpus.size()) {
      gpu = gpus[real];
    } else {
      gpu.set_uuid(Format("GPU-simulated-{}-{}", node, index));
      gpu.set_model("Simulated");
      gpu.set_simulated(true);
    }
    gpu.set_index(index);
  }
  return inventory;
}

Result<std::string> BootId() {
  MUSTER_ASSIGN(const std::string id, ReadFile("/proc/sys/kernel/random/boot_id", kMaxProcFileBytes));
  return std::string(Trim(id));
}

}  // namespace muster::agent
