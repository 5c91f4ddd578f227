// Who comes first.
#pragma once

#include "scheduler/policy/quotas.h"

namespace muster::policy {

// The first job of a group.
struct QueueEntry {
  const Group* group = nullptr;
  // Copies, for the sort: its time and id, and Group.insists.
  std::pair<Millis, uint64_t> ticket = {};
  bool pinned_first = false;
  Tier tier = {};
  bool is_newcomer = false;
  // In milliseconds: what it gives up for its length and for what its project and user have had.
  double for_length = 0;
  double for_usage = 0;
  // When its length no longer counts against it.
  double due = 0;
};

// Without the groups that have a shortfall or a claim.
std::vector<QueueEntry> LineUp(const QueueState& queue_state, const Quotas& quotas, Millis now);
// For the gaps: the shortest first, as far as tier and usage allow.
void SortForBackfill(const Rules& rules, std::vector<QueueEntry>& queue_entries);

}  // namespace muster::policy
