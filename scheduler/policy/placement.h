// All-or-nothing placement of a job's replicas on nodes.
#pragma once

#include <optional>

#include "scheduler/policy/demand.h"

namespace muster::policy {

struct Preferences {
  // Node label keys, from the narrowest domain to the widest. A gang stays within one value of the first key
  // for which that is possible.
  std::span<const std::string> topology = {};
  // Refuse to place a gang that fits within no single topology domain.
  bool must_stay_together = false;
  // When the job would end and, by node position, when the last job on each node ends. Placement prefers
  // nodes that stay busy that long anyway. An empty `busy_until` turns this off.
  Millis end{};
  std::span<const Millis> busy_until = {};
  // When planning a future start: what is free now. GPUs that are free now are taken last.
  const FreeMap* present = nullptr;
};

// Places every replica, or returns nothing. The result is in rank order. Each replica goes where it leaves
// the fewest GPUs free, then CPUs, then memory, so that whole nodes stay free for the jobs that need them. A
// replica without GPUs prefers nodes where it leaves the free GPUs their share of CPUs and memory. All
// GPUs of the job are of one make, and of one model if that can be had.
std::optional<NodeAllocations> Place(const Demand& demand, const FreeMap& free_map,
                                     const Preferences& preferences = {});
// A quick test: false means that Place would fail. Exact for a job with one role and no nodelist, where all
// GPUs are of one make.
bool MightFit(const Demand& demand, const FreeMap& free_map);
// Fills the vacant placements of `held` and keeps the others. Returns nothing unless all can be filled.
std::optional<pb::Allocation> Refill(const Demand& demand, FreeMap free_map, const pb::Allocation& held,
                                     const Preferences& preferences);

// Builds the FreeMap and the Demand itself, for a caller that has only one placement to try.
std::optional<pb::Allocation> Place(const pb::JobSpec& spec, const Supply& supply, Horizon horizon,
                                    const Rules& rules = {});

}  // namespace muster::policy
