// Chooses the running jobs to stop so that a waiting job fits.
#pragma once

#include "scheduler/policy/placement.h"
#include "scheduler/policy/quotas.h"

namespace muster::policy {

inline bool MayPreempt(const Tier& tier, const RunningJob& holder, const Quotas& quotas) {
  return holder.spec->preemptible() && !holder.leaving && tier > quotas.TierOf(holder);
}

struct Eviction {
  std::vector<uint64_t> victims;
  // Where the waiting job will run once the victims have gone.
  NodeAllocations claim;
};

// Picks few victims among `candidates`, and among equally few those that lose the least work. The search is
// greedy, but every victim is needed. Returns nothing if stopping all candidates would not be enough, or if
// the job already fits in `free_map`.
std::optional<Eviction> ChooseVictims(const Demand& demand, FreeMap free_map,
                                      std::vector<const RunningJob*> candidates,
                                      const Preferences& preferences, Millis now);

}  // namespace muster::policy
