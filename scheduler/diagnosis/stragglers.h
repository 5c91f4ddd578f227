// Finds the rank that is steadily slower than the rest of its gang. No I/O or clock.
#pragma once

#include <map>
#include <optional>

#include "scheduler/diagnosis/stall_detector.h"

namespace muster::diagnosis {

struct Straggler {
  // The index of the rank's replica in the `activities` given to Observe.
  size_t activity_index = 0;
  // `rank` and `worker` are as in pb::Stack.
  uint32_t rank = 0;
  uint32_t worker = 0;
  std::string evidence = {};
};

class Stragglers {
 public:
  // A rank is reported once it has been the slowest in three periods in a row, each a third of `span` long,
  // and until a period in which it is not.
  void Observe(std::span<const ReplicaActivity> activities, Millis now, Millis span);
  // Null if there is no straggler.
  [[nodiscard]] const Straggler* found() const { return streak_ >= 3 ? &suspect_ : nullptr; }

 private:
  struct Score {
    Straggler who;
    double value;
  };
  struct Load {
    double sum = 0;
    int count = 0;
    // Of the readings in which the GPU was busy: their number, the sum of their clocks, and in how many
    // something held the clock down, and what that was last.
    int busy_count = 0;
    double clock_sum = 0;
    int throttled_count = 0;
    std::string throttled_by = {};
  };

  [[nodiscard]] std::optional<Straggler> FindSlowest(std::span<const ReplicaActivity> activities) const;
  [[nodiscard]] std::optional<Straggler> FindThrottled(std::span<const ReplicaActivity> activities) const;
  // The score that is under half of the median and more than `margin` below it, if exactly one score is.
  // Sorts `scores`, and sets `median`.
  static const Score* FindLow(std::vector<Score>& scores, double margin, double& median);

  // The samples at the start of the current period.
  std::vector<pb::ActivitySample> first_;
  // GPU utilization during the current period, by index in `activities` and GPU.
  std::map<std::pair<size_t, size_t>, Load> loads_;
  Millis began_{};
  Straggler suspect_;
  int streak_ = 0;
};

}  // namespace muster::diagnosis
