// Tells from an attempt's pulses for how long it has stood still, and how long it usually does. Pure.
#pragma once

#include <span>
#include <vector>

#include "common/base/units.h"
#include "proto/health.pb.h"
#include "proto/node.pb.h"

namespace muster::diagnosis {

// The newest news of one replica.
struct ReplicaActivity {
  const pb::ActivitySample* sample;
  std::vector<const pb::GpuReading*> gpus = {};
};

class StallDetector {
 public:
  // One for each replica that runs, always in the same order.
  void Observe(std::span<const ReplicaActivity> activities, Millis now);

  // For so long, all have reported that nothing happens.
  [[nodiscard]] Millis stall() const { return stall_; }
  [[nodiscard]] Millis moved_at() const { return moved_at_; }
  // Its first pulses do not tell.
  [[nodiscard]] bool has_just_moved() const { return has_just_moved_; }
  // Until its output has come three times, it is taken to be starting and gets three times as long.
  [[nodiscard]] Millis Stretch(Millis limit) const { return outputs_ < 3 ? 3 * limit : limit; }
  [[nodiscard]] Millis Patience(Millis least) const { return std::max(Stretch(least), 3 * longest_rest_); }

 private:
  struct Seen {
    pb::ActivitySample sample;
    Millis at;
  };

  std::vector<Seen> seen_;
  Millis moved_at_{};
  Millis stall_{};
  Millis longest_rest_{};
  Millis output_at_ = Millis::min();
  int outputs_ = 0;
  bool has_just_moved_ = false;
};

}  // namespace muster::diagnosis
