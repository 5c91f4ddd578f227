#include "scheduler/policy/reservation.h"

#include <algorithm>

#include "scheduler/policy/preemption.h"

namespace muster::policy {
namespace {

// A job without a limit is guessed to run as long again, so one that never ends is given up on in time. Where
// room is kept already the guess is lower, or the reservation would chase the youngest jobs from node to
// node.
Millis GuessOwnEnd(const RunningJob& holder, const Group& group, Millis now) {
  constexpr int kLoyalty = 8;
  if (holder.end != kNever) return std::max(holder.end, now);
  const bool is_kept =
      std::ranges::any_of(holder.node_allocations, [&](const NodeAllocation& node_allocation) {
        return std::ranges::binary_search(group.kept_nodes, node_allocation.node);
      });
  return now + std::max(now - holder.started, Millis(0)) / (is_kept ? kLoyalty : 1);
}

Millis GuessEnd(const QueueState& queue_state, const RunningJob& holder, const Group& group, Millis now) {
  return std::max(std::min(GuessOwnEnd(holder, group, now), queue_state.GoneBy(holder, now)), now);
}

// Limits how many of the calendar's openings one plan tries.
constexpr int kMaxOpenings = 16;

// An end within this time that is certain is worth more than any guess.
constexpr Millis kDoubt = std::chrono::days(1);

}  // namespace

Reservation Reserve(const QueueState& queue_state, const Quotas& quotas, const Group& group, FreeMap future,
                    const Preferences& preferences, Millis now) {
  Reservation reservation{.group = &group, .tier = quotas.TierOf(group), .until = now};
  using End = std::tuple<Millis, uint64_t, const RunningJob*>;
  std::vector<End> ends;
  ends.reserve(queue_state.holders().size());
  std::vector<const RunningJob*> gone;
  for (const auto& [job, holder] : queue_state.holders()) {
    if (holder.leaving) {
      gone.push_back(&holder);
    } else {
      const Millis end =
          std::min(GuessOwnEnd(holder, group, now) + (holder.end == kNever ? kDoubt : Millis(0)),
                   std::max(queue_state.GoneBy(holder, now), now));
      ends.emplace_back(MayPreempt(reservation.tier, holder, quotas) ? now : end, job, &holder);
    }
  }
  std::ranges::make_heap(ends, std::greater());
  Tally tally(*group.demand, std::move(future));
  const auto place = [&](Millis start) -> std::optional<NodeAllocations> {
    if (tally.missing() > 0) return std::nullopt;
    reservation.demand = queue_state.DemandAt(group, start);
    return Place(*reservation.demand, tally.free_map(), preferences);
  };
  const auto end_jobs_by = [&](Millis time) {
    while (!ends.empty() && std::get<Millis>(ends.front()) <= time) {
      std::ranges::pop_heap(ends, std::greater());
      tally.Give(gone.emplace_back(std::get<const RunningJob*>(ends.back()))->node_allocations);
      ends.pop_back();
    }
  };
  Millis start = reservation.until = std::max(now, group.not_before);
  if (start > now) end_jobs_by(start);
  std::optional<NodeAllocations> node_allocations = place(start);
  for (int openings = 0; !node_allocations;) {
    const Millis job_end = ends.empty() ? kNever : std::get<Millis>(ends.front());
    const Millis opening = tally.missing() == 0 && openings < kMaxOpenings
                               ? queue_state.calendar().NextOpening(*group.shape, start)
                               : kNever;
    start = std::min(job_end, opening);
    if (start == kNever) break;
    if (opening <= job_end) {
      reservation.until = opening;
      ++openings;
    }
    end_jobs_by(start);
    node_allocations = place(start);
  }

  // Else a claim or a leftover is in its way, for who knows how long.
  const bool is_foreseen = node_allocations.has_value();
  FreeMap idle = is_foreseen ? FreeMap() : queue_state.idle();
  for (size_t at = 0; at < idle.size(); ++at) idle[at].open = tally.free_map()[at].open;
  const FreeMap& then = is_foreseen ? tally.free_map() : idle;
  if (!is_foreseen) {
    reservation.until = std::max(now, group.not_before);
    reservation.demand = queue_state.DemandAt(group, reservation.until);
    node_allocations = Place(*reservation.demand, idle);
  }
  for (const NodeAllocation& node_allocation : node_allocations.value_or(NodeAllocations()))
    reservation.free_map.try_emplace(node_allocation.node, then[node_allocation.node])
        .first->second.Take(node_allocation);
  std::ranges::copy_if(gone, std::back_inserter(reservation.awaited), [&](const RunningJob* holder) {
    return std::ranges::any_of(holder->node_allocations, [&](const NodeAllocation& node_allocation) {
      return reservation.free_map.contains(node_allocation.node);
    });
  });
  for (const RunningJob* holder : reservation.awaited) {
    if (is_foreseen && !holder->leaving && !MayPreempt(reservation.tier, *holder, quotas))
      reservation.until = std::max(reservation.until, GuessEnd(queue_state, *holder, group, now));
  }
  if (!is_foreseen || std::ranges::count(gone, kNever, &RunningJob::end) != 0) return reservation;
  reservation.before = then;
  for (size_t at = 0; at < then.size(); ++at)
    reservation.has_alternatives |= reservation.demand->MayUse(
        at, reservation.free_map.contains(at) ? reservation.free_map.at(at) : then[at]);
  return reservation;
}

}  // namespace muster::policy
