#include "scheduler/policy/supply.h"

#include <algorithm>
#include <tuple>

#include "common/base/text.h"
#include "jobspec/model/gpus.h"

namespace muster::policy {
namespace {

auto NaturalKey(std::string_view name) {
  std::string_view stem = name;
  while (!stem.empty() && stem.back() >= '0' && stem.back() <= '9') stem.remove_suffix(1);
  return std::tuple(stem, name.size(), name);
}

}  // namespace

bool NaturalOrder::operator()(const std::string& a, const std::string& b) const {
  return NaturalKey(a) < NaturalKey(b);
}

Host::Host(const pb::Inventory& inventory)
    : cpus(inventory.cpus()),
      memory_mib(static_cast<int64_t>(inventory.memory_mib())),
      free_cpus(cpus),
      free_memory_mib(memory_mib),
      is_amd(inventory.gpu_vendor() == "amd"),
      labels(inventory.labels().begin(), inventory.labels().end()),
      cache_mib(inventory.cache_mib()) {
  for (const pb::Gpu& gpu : inventory.gpus()) {
    gpus.push_back(
        {.uuid = gpu.uuid(), .model = gpu.model(), .slice = gpu.slice(), .sharable = gpu.sharable()});
    if (gpu.distances_size() == inventory.gpus_size()) {
      gpus.back().distances.assign(gpu.distances().begin(), gpu.distances().end());
    }
  }
}

void Host::Adjust(const pb::Placement& placement, int sign) {
  if (placement.lender() != 0) return;
  placement_count -= sign;
  if (placement.exclusive()) exclusive_count -= sign;
  free_cpus += sign * int64_t{placement.cpus()};
  free_memory_mib += sign * static_cast<int64_t>(placement.memory_mib());
  for (Gpu& gpu : gpus) {
    if (std::ranges::count(placement.gpus(), gpu.uuid) == 0) continue;
    if (placement.gpu_share() > 0) {
      gpu.shared -= sign * jobspec::PartOfEachGpu(placement);
    } else {
      gpu.free = sign > 0;
    }
  }
}

void Host::WriteOff(const pb::Placement& placement) {
  written_off_cpus += placement.cpus();
  written_off_memory_mib += static_cast<int64_t>(placement.memory_mib());
  for (Gpu& gpu : gpus) gpu.written_off |= std::ranges::count(placement.gpus(), gpu.uuid) != 0;
}

bool Host::IsSameWhenIdle(Host other) const {
  if ((standing == Standing::kOut) != (other.standing == Standing::kOut) || gpus.size() != other.gpus.size())
    return false;
  std::tie(other.standing, other.free_cpus, other.free_memory_mib, other.placement_count,
           other.exclusive_count) =
      std::tie(standing, free_cpus, free_memory_mib, placement_count, exclusive_count);
  for (size_t at = 0; at < gpus.size(); ++at)
    std::tie(other.gpus[at].free, other.gpus[at].shared) = std::tie(gpus[at].free, gpus[at].shared);
  other.data_sets = data_sets;
  return other == *this;
}

uint64_t DataBytes(const pb::JobSpec& spec) {
  uint64_t bytes = 0;
  for (const pb::DataSource& data : spec.data()) bytes += data.bytes();
  return bytes;
}

bool IsOfType(const Host& host, const Host::Gpu& gpu, std::string_view type) {
  if (gpu.slice && !jobspec::NamesMigDevice(type)) return false;
  return type.empty() || Lower(type) == (host.is_amd ? "amd" : "nvidia") ||
         jobspec::MatchesGpuType(gpu.model, type);
}

}  // namespace muster::policy
