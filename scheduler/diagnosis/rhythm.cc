#include "scheduler/diagnosis/rhythm.h"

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
bool Works(const pb::Pulse& before, const Sign& sign) {
  const pb::Pulse& pulse = *sign.pulse;
  const auto millis = static_cast<double>(pulse.taken_ms() - before.taken_ms());
  const auto computes = [](const pb::GpuReading* gpu) {
    return gpu->utilization_percent() > kBusyGpuPercent && !Spins(gpu);
  };
  if (std::ranges::any_of(sign.gpus, computes) ||
      static_cast<double>(pulse.io_bytes() - before.io_bytes()) > kBusyBytesPerMilli * millis)
    return true;
  return std::ranges::none_of(sign.gpus, Spins) &&
         static_cast<double>(pulse.cpu_ms() - before.cpu_ms()) > kBusyCores * millis;
}

}  // namespace

void Rhythm::Observe(std::span<const Sign> signs, Millis now) {
  const bool is_first = seen_.size() != signs.size();
  if (is_first) seen_.assign(signs.size(), {{}, now});
  bool moves = is_first;
  Millis oldest = now;
  for (size_t at = 0; at < signs.size(); ++at) {
    const pb::Pulse& pulse = *signs[at].pulse;
    Seen& seen = seen_[at];
    if (pulse.taken_ms() != seen.pulse.taken_ms()) {
      const bool prints = pulse.output_bytes() != seen.pulse.output_bytes();
      moves |= prints || Works(seen.pulse, signs[at]);
      // Ranks that print together count once.
      if (prints && output_at_ < seen.at + Millis(1)) {
        ++outputs_;
        output_at_ = now;
      }
      seen = {pulse, now};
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
