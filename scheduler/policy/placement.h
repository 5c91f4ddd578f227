// All-or-nothing placement.
#pragma once

#include <optional>

#include "scheduler/policy/demand.h"

namespace muster::policy {

struct Preferences {
  // Keys of labels, from the narrowest. A gang stays within one value of the first that allows it.
  std::span<const std::string> topology = {};
  // It is not placed at all unless one does.
  bool must_stay_together = false;
  // When it should end, and by room when the last job there does. Empty: that does not count.
  Millis end{};
  std::span<const Millis> busy_until = {};
  // For a place in the future: GPUs that are free in these are taken last.
  const FreeMap* present = nullptr;
};

// Each replica goes where it leaves the fewest GPUs free, then CPUs, then memory: whole nodes stay free
// for the jobs that need them. One without GPUs goes first where the free GPUs keep their share of the node.
// The slots are in rank order.
std::optional<NodeAllocations> Place(const Demand& demand, const FreeMap& free_map,
                                     const Preferences& preferences = {});
// A quick look, which is exact for one role without a nodelist.
bool MightFit(const Demand& demand, const FreeMap& free_map);
// Fills the vacant placements of an allocation that is held, and leaves the others as they are.
std::optional<pb::Allocation> Refill(const Demand& demand, FreeMap free_map, const pb::Allocation& held,
                                     const Preferences& preferences);

// For one question alone.
std::optional<pb::Allocation> Place(const pb::JobSpec& spec, const Supply& supply, Horizon horizon,
                                    const Rules& rules = {});

}  // namespace muster::policy
