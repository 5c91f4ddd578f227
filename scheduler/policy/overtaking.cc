#include "scheduler/policy/overtaking.h"

#include <algorithm>

#include "scheduler/policy/placement.h"

namespace muster::policy {
namespace {

constexpr size_t kMaxOvertakingTries = 32;
constexpr int kMaxStartsPlanned = 3;

// The nodes that a group may use, and what overtaking jobs hold of them.
class Lane {
 public:
  Lane(const QueueState& queue_state, const Group& group)
      : part_(queue_state.rules().short_job_share),
        size_(group.reach->size),
        counts_gpus_(group.amount.milligpus > 0) {
    for (const RunningJob* holder : queue_state.Overtaking()) {
      for (const NodeAllocation& each : holder->node_allocations) {
        if (group.reach->nodes[each.node]) held_ = held_ + SizeOf(each);
      }
    }
  }

  [[nodiscard]] bool empty() const { return Measure(held_) == 0; }
  // Whether overtaking jobs would still hold no more than their part.
  [[nodiscard]] bool HasRoomFor(const Amount& amount) const {
    return Measure(held_ + amount) <= part_ * Measure(size_);
  }
  // Whether the nodes could hold `amount` beside the overtaking jobs.
  [[nodiscard]] bool LeavesRoomFor(const Amount& amount) const {
    return Measure(held_ + amount) <= Measure(size_);
  }
  [[nodiscard]] double Measure(const Amount& amount) const {
    return static_cast<double>(counts_gpus_ ? amount.milligpus : amount.cpus);
  }

 private:
  double part_;
  Amount size_;
  bool counts_gpus_;
  Amount held_;
};

bool ShareANode(const Group& a, const Group& b) {
  return !std::ranges::equal(a.reach->nodes, b.reach->nodes,
                             [](bool in_a, bool in_b) { return !(in_a && in_b); });
}

}  // namespace

size_t FindOvertaker(const QueueState& queue_state, const Quotas& quotas, std::span<const QueueEntry> line,
                     const FreeMap& free_now, const std::function<Millis(const Group&)>& expected_start,
                     Millis now) {
  const Rules& rules = queue_state.rules();
  const Group& first = *line[0].group;
  if (rules.order != Rules::Order::kFair || line[0].pinned_first) return 0;
  const Millis patience = std::chrono::duration_cast<Millis>(rules.short_job_share * first.LengthForOrder()) -
                          std::max(now - first.first_since.value_or(now), Millis(0));
  std::vector<size_t> shorter;
  for (size_t at = 1; at < line.size() && line[at].tier == line[0].tier; ++at) {
    const Group& group = *line[at].group;
    if (group.expected <= patience && group.not_before <= now &&
        line[at].is_newcomer == line[0].is_newcomer &&
        (group.account_key == first.account_key || line[at].holds_little))
      shorter.push_back(at);
  }
  if (shorter.empty()) return 0;
  const size_t tries = std::min(shorter.size(), kMaxOvertakingTries);
  std::ranges::partial_sort(shorter, shorter.begin() + static_cast<ptrdiff_t>(tries), {},
                            [&](size_t at) { return std::pair(line[at].group->expected, at); });
  const Lane lane(queue_state, first);
  const bool first_fits = MightFit(*first.demand, free_now);
  int planned = 0;
  const auto ends_in_time = [&](const Group& group) {
    return MightFit(*group.demand, free_now) ||
           (++planned <= kMaxStartsPlanned && expected_start(group) + group.expected <= now + patience);
  };
  for (const size_t at : std::span(shorter).first(tries)) {
    const Group& group = *line[at].group;
    if (!ShareANode(first, group) || quotas.Check(group, group.amount)) continue;
    const bool shares_quota = group.account_key.user == first.account_key.user ||
                              group.account_key.project == first.account_key.project;
    if (shares_quota && !quotas.Allows(first, first.amount + group.amount)) continue;
    const Lane own(queue_state, group);
    const bool fits_beside = lane.LeavesRoomFor(group.amount + first.amount);
    const bool is_harmless = fits_beside && lane.HasRoomFor(group.amount) && own.HasRoomFor(group.amount);
    // Else it may keep the first from starting at all, which takes more than a guess that it is short.
    const bool ends_for_sure = group.length != kNever && group.length <= first.length;
    const bool keeps_to_lanes =
        (lane.empty() || lane.HasRoomFor(group.amount)) && (own.empty() || own.HasRoomFor(group.amount));
    // A narrow job must not take what is being freed for a wide one.
    const bool spoils_nothing =
        fits_beside || first_fits || lane.Measure(group.amount) >= lane.Measure(first.amount);
    if ((is_harmless || (ends_for_sure && keeps_to_lanes && spoils_nothing)) && ends_in_time(group))
      return at;
  }
  return 0;
}

}  // namespace muster::policy
