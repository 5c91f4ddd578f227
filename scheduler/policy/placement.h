// All-or-nothing best-fit placement.
#pragma once

#include <optional>

#include "scheduler/policy/supply.h"

namespace muster::policy {

enum class Horizon {
  kNow,
  kWhenIdle,  // Once all jobs have ended, without the nodes that are out.
  kEver,      // The same, with them.
};

// Each replica goes where it leaves the fewest GPUs free, then CPUs, then memory: whole nodes stay free
// for the jobs that need them.
std::optional<pb::Allocation> Place(const pb::JobSpec& spec, const Supply& supply, Horizon horizon);
// Fills the vacant placements of an allocation that is held, now, and leaves the others as they are.
std::optional<pb::Allocation> Refill(const pb::JobSpec& spec, const Supply& supply,
                                     const pb::Allocation& held);

}  // namespace muster::policy
