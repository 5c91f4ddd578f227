// Finds the rank that holds a gang back. Pure.
#pragma once

#include <map>
#include <optional>

#include "scheduler/diagnosis/stall_detector.h"

namespace muster::diagnosis {

struct Straggler {
  // In the signs, and as in pb::Stack.
  size_t activity = 0;
  uint32_t rank = 0;
  uint32_t worker = 0;
  std::string evidence = {};
};

class Stragglers {
 public:
  // A rank is named once it has been the slow one in each third of `span`, until it has not been for a third.
  void Observe(std::span<const ReplicaActivity> activities, Millis now, Millis span);
  [[nodiscard]] const Straggler* found() const { return streak_ >= 3 ? &suspect_ : nullptr; }

 private:
  struct Score {
    Straggler who;
    double value;
  };
  struct Load {
    double sum = 0;
    int count = 0;
  };

  [[nodiscard]] std::optional<Straggler> FindSlowest(std::span<const ReplicaActivity> activities) const;
  // The one that lies under half of the others' median, and `margin` below it, if there is just one.
  static const Score* FindLow(std::vector<Score>& scores, double margin, double& median);

  // At the start of this third, and since then by sign and GPU.
  std::vector<pb::ActivitySample> first_;
  std::map<std::pair<size_t, size_t>, Load> loads_;
  Millis began_{};
  Straggler suspect_;
  int streak_ = 0;
};

}  // namespace muster::diagnosis
