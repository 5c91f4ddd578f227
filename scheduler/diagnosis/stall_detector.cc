#include "scheduler/diagnosis/stall_detector.h"

#include <algorithm>

namespace muster::diagnosis {
namespace {

// Libraries' own threads stay below these while a program waits.
constexpr double kBusyCores = 0.05;
constexpr double kBusyBytesPerMilli = 16;
constexpr uint32_t kBusyGpuPercent = 2;

// A store's server spends this on the poll that each waiting rank sends it.
constexpr double kCoresPerRank = 0.0001;
// Work is judged over this long, so that the short bursts of a monitoring thread do not count.
constexpr double kWindowMillis = 60'000;
constexpr int kBusyCpusDiscount = 3;

bool Computes(const ReplicaActivity& activity, std::span<const ReplicaActivity> gang) {
  return std::ranges::any_of(activity.gpus, [&](const pb::GpuReading* gpu) {
    return gpu->utilization_percent() > kBusyGpuPercent && (activity.shares_gpu || !Spins(*gpu, gang));
  });
}

// While NCCL makes a communicator, it waits for an absent peer in a loop on the CPU, with a context on an
// idle GPU.
bool MayBeStartingNccl(std::span<const ReplicaActivity> activities) {
  size_t gpus = 0;
  bool has_context = false;
  for (const ReplicaActivity& activity : activities) {
    for (const pb::GpuReading* gpu : activity.gpus) {
      if (activity.shares_gpu || !gpu->has_utilization_percent()) return false;
      has_context |= gpu->processes() > 0;
      ++gpus;
    }
  }
  return gpus > 1 && has_context;
}

// Returns whether the sum has grown by more than `rate`, and by enough to make up for `behind`. A sum that
// has fallen wraps round, and counts as work.
bool KeepsUp(uint64_t before, uint64_t after, double millis, double rate, double& behind) {
  behind = std::min(behind + rate * millis, rate * std::max(kWindowMillis, millis)) -
           static_cast<double>(after - before);
  const bool keeps_up = behind < 0;
  behind = std::max(behind, 0.0);
  return keeps_up;
}

}  // namespace

void StallDetector::Observe(std::span<const ReplicaActivity> activities, Millis now) {
  const bool is_first = seen_.size() != activities.size();
  if (is_first) seen_.assign(activities.size(), {{}, now});
  bool moves = is_first;
  bool cpus_work = false;
  Millis oldest = now;
  double busy_cores = kBusyCores;
  for (const ReplicaActivity& activity : activities)
    busy_cores += kCoresPerRank * activity.sample->workers_size();
  for (size_t at = 0; at < activities.size(); ++at) {
    const ReplicaActivity& activity = activities[at];
    const pb::ActivitySample& sample = *activity.sample;
    Seen& seen = seen_[at];
    if (sample.taken_ms() != seen.sample.taken_ms()) {
      const bool prints = sample.output_bytes() != seen.sample.output_bytes();
      const auto millis = static_cast<double>(sample.taken_ms() - seen.sample.taken_ms());
      moves |=
          KeepsUp(seen.sample.io_bytes(), sample.io_bytes(), millis, kBusyBytesPerMilli, seen.bytes_behind);
      moves |= prints || Computes(activity, activities);
      cpus_work |= KeepsUp(seen.sample.cpu_ms(), sample.cpu_ms(), millis, busy_cores, seen.cpu_ms_behind) &&
                   std::ranges::none_of(activity.gpus,
                                        [&](const pb::GpuReading* gpu) { return Spins(*gpu, activities); });
      // Ranks that print together count once.
      if (prints && output_at_ < seen.at + Millis(1)) {
        ++outputs_;
        output_at_ = now;
      }
      seen.sample = sample;
      seen.at = now;
    }
    oldest = std::min(oldest, seen.at);
  }
  moves |= cpus_work && !MayBeStartingNccl(activities);
  if (moves || cpus_work) cpus_worked_at_ = now;
  if (moves) {
    longest_rest_ = std::max(longest_rest_, stall_);
    moved_at_ = now;
    for (Seen& seen : seen_) seen.cpu_ms_behind = seen.bytes_behind = 0;
  }
  has_just_moved_ = moves && !is_first;
  stall_ = std::max({oldest - cpus_worked_at_, (oldest - moved_at_) / kBusyCpusDiscount, Millis(0)});
}

}  // namespace muster::diagnosis
