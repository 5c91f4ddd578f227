// Where and when a job that does not fit now should start, so that others can keep out of its way.
#pragma once

#include "scheduler/policy/placement.h"
#include "scheduler/policy/quotas.h"

namespace muster::policy {

struct Reservation {
  const Group* group = nullptr;
  Tier tier = {};
  // Whatever ends by then cannot delay it.
  Millis until{};
  // Its rooms by position, as they will be once it has started.
  std::map<size_t, NodeFree> free_map = {};
  // The jobs there that it waits for.
  std::vector<const RunningJob*> awaited = {};
  // If `until` rests on no guess: all rooms as they will be just before it starts. It need not keep to its
  // own.
  FreeMap before = {};
  bool has_alternatives = false;
  bool has_turned_away = false;
};

// `future` is without the jobs that are leaving. The group must fit in its open rooms once they are idle.
Reservation Reserve(const QueueState& queue_state, const Quotas& quotas, const Group& group, FreeMap future,
                    const Preferences& preferences, Millis now);

}  // namespace muster::policy
