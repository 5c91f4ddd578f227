// Whom to stop, so that a job fits.
#pragma once

#include "scheduler/policy/placement.h"
#include "scheduler/policy/quotas.h"

namespace muster::policy {

inline bool MayPreempt(const Tier& tier, const RunningJob& holder, const Quotas& quotas) {
  return holder.spec->preemptible() && !holder.leaving && tier > quotas.TierOf(holder);
}

struct Eviction {
  std::vector<uint64_t> victims;
  NodeAllocations claim;
};

// The fewest of the candidates, and among those the ones that lose the least work. The search is greedy, but
// no victim could be spared. Nothing if even all would not do, or if the job fits in `rooms` as they are.
std::optional<Eviction> ChooseVictims(const Demand& demand, FreeMap free_map,
                                      std::vector<const RunningJob*> candidates,
                                      const Preferences& preferences, Millis now);

}  // namespace muster::policy
