#include "scheduler/diagnosis/stall_detector.h"

#include <algorithm>

namespace muster::diagnosis {
namespace {

// Libraries' own threads stay below these while a program waits.
constexpr double kBusyCores = 0.05;
constexpr double kBusyBytesPerMilli = 16;
constexpr uint32_t kBusyGpuPercent = 2;

// NCCL waits in a kernel that keeps the GPU and a core busy, and touches no memory.
bool Spins(const pb::GpuReading* gpu) {
  return gpu->utilization_percent() >= 90 && gpu->has_memory_busy_percent() &&
         gpu->memory_busy_percent() == 0;
}

// A sum that has fallen wraps round, and counts as work.
bool Works(const pb::ActivitySample& before, const ReplicaActivity& activity) {
  const pb::ActivitySample& sample = *activity.sample;
  const auto millis = static_cast<double>(sample.taken_ms() - before.taken_ms());
  const auto computes = [](const pb::GpuReading* gpu) {
    return gpu->utilization_percent() > kBusyGpuPercent && !Spins(gpu);
  };
  if (std::ranges::any_of(activity.gpus, computes) ||
      static_cast<double>(sample.io_bytes() - before.io_bytes()) > kBusyBytesPerMilli * millis)
    return true;
  return std::ranges::none_of(activity.gpus, Spins) &&
         static_cast<double>(sample.cpu_ms() - before.cpu_ms()) > kBusyCores * millis;
}

}  // namespace

void StallDetector::Observe(std::span<const ReplicaActivity> activities, Millis now) {
  const bool is_first = seen_.size() != activities.size();
  if (is_first) seen_.assign(activities.size(), {{}, now});
  bool moves = is_first;
  Millis oldest = now;
  for (size_t at = 0; at < activities.size(); ++at) {
    const pb::ActivitySample& sample = *activities[at].sample;
    Seen& seen = seen_[at];
    if (sample.taken_ms() != seen.sample.taken_ms()) {
      const bool prints = sample.output_bytes() != seen.sample.output_bytes();
      moves |= prints || Works(seen.sample, activities[at]);
      // Ranks that print together count once.
      if (prints && output_at_ < seen.at + Millis(1)) {
        ++outputs_;
        output_at_ = now;
      }
      seen = {sample, now};
    }
    oldest = std::min(oldest, seen.at);
  }
  if (moves) {
    longest_rest_ = std::max(longest_rest_, stall_);
    moved_at_ = now;
  }
  has_just_moved_ = moves && !is_first;
  stall_ = std::max(oldest - moved_at_, Millis(0));
}

}  // namespace muster::diagnosis
