// What a GPU's reading says of its work.
#pragma once

#include "proto/node.pb.h"

namespace muster {

// Whether the GPU seems to run a kernel that only waits, as NCCL's do for a missing peer. Such a kernel keeps
// the GPU busy and touches next to no memory. So does work that fits in the cache, which only a reading with
// `arithmetic_percent` tells apart.
inline bool SeemsToWait(const pb::GpuReading& gpu) {
  constexpr uint32_t kBusyPercent = 90;
  constexpr uint32_t kIdleMemoryPercent = 2;
  constexpr double kNoArithmeticPercent = 0.001;
  return gpu.utilization_percent() >= kBusyPercent && gpu.has_memory_busy_percent() &&
         gpu.memory_busy_percent() <= kIdleMemoryPercent &&
         (!gpu.has_power_limit_w() || 2 * gpu.power_w() <= gpu.power_limit_w()) &&
         gpu.arithmetic_percent() < kNoArithmeticPercent;
}

}  // namespace muster
