// Suggests the parameters of an experiment's next trial. A suggestion follows from the search and the trials
// so far alone, so no algorithm has state to store.
#pragma once

#include <span>

#include "scheduler/tuning/space.h"

namespace muster::tuning {

// Where a trial stands under the algorithms hyperband and pbt. For pbt, `rung` is the generation.
struct Lineage {
  uint32_t bracket = 0;
  uint32_t rung = 0;
  // The number of the trial that this trial repeats with more resource or goes on from, or 0.
  uint32_t parent = 0;
};

// What the algorithms know of one trial.
struct Observation {
  enum class Fate { kInFlight, kScored, kFailed, kCancelled };

  Point point;
  Fate fate = Fate::kInFlight;
  // Lower is better. It is infinite unless the trial has been scored.
  double loss = HUGE_VAL;
  uint32_t finish_order = 0;
  Lineage lineage = {};
};

// All trials so far, in order of trial number.
using History = std::span<const Observation>;

struct Suggestion {
  Point point;
  std::vector<std::string> values = {};
  Lineage lineage = {};
};

// `search` must be valid. The call may take about a second.
Suggestion Suggest(const pb::Search& search, History history);

}  // namespace muster::tuning
