// Tells from an attempt's activity samples how long it has made no progress, and how long it usually pauses.
// No I/O or clock.
#pragma once

#include <span>
#include <vector>

#include "common/base/units.h"
#include "scheduler/diagnosis/gpu_waits.h"

namespace muster::diagnosis {

class StallDetector {
 public:
  // `activities` has one entry for each running replica, always in the same order.
  void Observe(std::span<const ReplicaActivity> activities, Millis now);

  // How long every replica has reported no output and no work. Time in which only CPUs have worked beside
  // idle GPUs counts for a third.
  [[nodiscard]] Millis stall() const { return stall_; }
  // When the stall began, and whether CPUs have been busy during it.
  [[nodiscard]] Millis moved_at() const { return moved_at_; }
  [[nodiscard]] bool has_busy_cpus() const { return cpus_worked_at_ > moved_at_; }
  // Whether the last Observe saw progress. False after the first Observe, which has nothing to compare with.
  [[nodiscard]] bool has_just_moved() const { return has_just_moved_; }
  // Triples `limit` until the attempt has printed output three times, because until then it may still be
  // starting.
  [[nodiscard]] Millis Stretch(Millis limit) const { return outputs_ < 3 ? 3 * limit : limit; }
  // How long a stall must last to be reported: Stretch(least), or three times the longest earlier pause if
  // that is more.
  [[nodiscard]] Millis Patience(Millis least) const { return std::max(Stretch(least), 3 * longest_rest_); }

 private:
  struct Seen {
    pb::ActivitySample sample;
    Millis at;
    // How far the replica's recent CPU time and file traffic are behind those of one that works.
    double cpu_ms_behind = 0;
    double bytes_behind = 0;
  };

  std::vector<Seen> seen_;
  Millis moved_at_{};
  Millis cpus_worked_at_{};
  Millis stall_{};
  Millis longest_rest_{};
  Millis output_at_ = Millis::min();
  int outputs_ = 0;
  bool has_just_moved_ = false;
};

}  // namespace muster::diagnosis
