#include "scheduler/diagnosis/gpu_waits.h"

#include <algorithm>
#include <utility>

#include "common/proto/gpu_readings.h"

namespace muster::diagnosis {

bool Spins(const pb::GpuReading& gpu, std::span<const ReplicaActivity> gang) {
  if (!SeemsToWait(gpu)) return false;
  if (gpu.has_arithmetic_percent()) return true;
  // One process on one GPU has nobody to wait for.
  return gang.size() > 1 || gang[0].gpus.size() > 1 || gang[0].sample->workers_size() > 1;
}

GpuWaits FindGpuWaits(std::span<const ReplicaActivity> gang) {
  GpuWaits waits;
  std::vector<uint32_t> others;
  const auto spins = [&](const pb::GpuReading* gpu) { return Spins(*gpu, gang); };
  for (const ReplicaActivity& replica : gang) {
    if (replica.shares_gpu || replica.gpus.empty()) continue;
    const bool any = std::ranges::any_of(replica.gpus, spins);
    waits.any |= any;
    const auto& workers = replica.sample->workers();
    const bool has_one_each = std::cmp_equal(workers.size(), replica.gpus.size());
    for (int at = 0; at < workers.size(); ++at) {
      if (!(has_one_each ? spins(replica.gpus[at]) : any)) others.push_back(workers[at].worker());
    }
  }
  if (waits.any && others.size() == 1) waits.awaited_worker = others[0];
  return waits;
}

}  // namespace muster::diagnosis
