// Where and when a job that does not fit now should start, so that others can keep out of its way.
#pragma once

#include "scheduler/policy/placement.h"
#include "scheduler/policy/quotas.h"

namespace muster::policy {

struct Reservation {
  const Group* group = nullptr;
  Tier tier = {};
  // The group's demand at the time of its start.
  std::shared_ptr<const Demand> demand = {};
  // A job that ends by this time cannot delay the reserved job.
  Millis until{};
  // The reserved nodes by position, with what will be free on them once the job has started.
  std::map<size_t, NodeFree> free_map = {};
  // The running jobs on the reserved nodes that must end first.
  std::vector<const RunningJob*> awaited = {};
  // What will be free on all nodes just before the job starts, for checking whether it could start on other
  // nodes instead. Empty if `until` rests on a guess.
  FreeMap before = {};
  // A replica would also fit outside the reserved resources at that time.
  bool has_alternatives = false;
  // In this pass, another job did not start and was kept from nodes by this reservation.
  bool has_turned_away = false;
};

// Plans the start of the group's oldest job. `future` is what will be free once the leaving jobs have gone.
// The job must fit on the open nodes of `future` when they are idle.
Reservation Reserve(const QueueState& queue_state, const Quotas& quotas, const Group& group, FreeMap future,
                    const Preferences& preferences, Millis now);

}  // namespace muster::policy
