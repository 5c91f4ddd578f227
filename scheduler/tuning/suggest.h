// What to try next. It follows from the search and the trials so far alone, so no algorithm has state to
// store.
#pragma once

#include <span>

#include "scheduler/tuning/space.h"

namespace muster::tuning {

// Where a trial stands under the algorithm hyperband.
struct Lineage {
  uint32_t bracket = 0;
  uint32_t rung = 0;
  uint32_t parent = 0;
};

struct Observation {
  enum class Fate { kInFlight, kScored, kFailed, kCancelled };

  Point point;
  Fate fate = Fate::kInFlight;
  // Lower is better. It is infinite unless the trial has been scored.
  double loss = HUGE_VAL;
  uint32_t finish_order = 0;
  Lineage lineage = {};
};

// By trial number.
using History = std::span<const Observation>;

struct Suggestion {
  Point point;
  std::vector<std::string> values = {};
  Lineage lineage = {};
};

// The search must be valid. It may take a second.
Suggestion Suggest(const pb::Search& search, History history);

}  // namespace muster::tuning
