// The order in which waiting jobs are considered.
#pragma once

#include "scheduler/policy/quotas.h"

namespace muster::policy {

// A group's place in the queue. It stands for the group's oldest job.
struct QueueEntry {
  const Group* group = nullptr;
  // Copied from the group for sorting: the oldest job's submit time and id, and Group::pinned_first.
  std::pair<Millis, uint64_t> ticket = {};
  bool pinned_first = false;
  Tier tier = {};
  // The account holds nothing and has used very little compared with the heaviest waiting account, so it goes
  // before the others of its tier.
  bool is_newcomer = false;
  // Penalties, in milliseconds: for the job's time limit, and for the recent usage of its project and user.
  double length_penalty = 0;
  double usage_penalty = 0;
  // The wall-clock time, in milliseconds, from which the time limit no longer counts against the job. Usually
  // the submit time plus length_penalty.
  double due = 0;
};

// Returns the groups in queue order: by tier, pinned_first, is_newcomer, then max(due, now) + usage_penalty.
// Leaves out the groups that have a shortfall or a claim.
std::vector<QueueEntry> LineUp(const QueueState& queue_state, const Quotas& quotas, Millis now);
// Sorts for backfill: by tier, is_newcomer, then length_penalty + usage_penalty, which puts short jobs first.
// Does nothing unless the order is Rules::Order::kFair.
void SortForBackfill(const Rules& rules, std::vector<QueueEntry>& queue_entries);

}  // namespace muster::policy
