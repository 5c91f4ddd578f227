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
  // With this job, the account would hold no more than half its share, or nothing else.
  bool holds_little = false;
  // It is the oldest job of its tier, and its account would hold no more than half its share even with it.
  bool is_overdue = false;
  // From 0 to 2: the recent usage of its project and user, as parts of all usage.
  double usage = 0;
  // The group whose turn this one has taken by being short, or null.
  const Group* overtakes = nullptr;
};

// Returns the groups in queue order: by tier, pinned_first, is_newcomer, is_overdue, usage, then age. Leaves
// out the groups that have a shortfall or a claim.
std::vector<QueueEntry> LineUp(const QueueState& queue_state, const Quotas& quotas);
// Sorts for backfill: by tier, is_newcomer, then expected run time and usage together, least first.
// Does nothing unless the order is Rules::Order::kFair.
void SortForBackfill(const Rules& rules, std::vector<QueueEntry>& queue_entries);

}  // namespace muster::policy
