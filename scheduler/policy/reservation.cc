#include "scheduler/policy/reservation.h"

#include <algorithm>

#include "scheduler/policy/preemption.h"

namespace muster::policy {
namespace {

// A job without a limit is guessed to run as long again, so one that never ends is given up on in time. Where
// room is kept already the guess is lower, or the reservation would chase the youngest jobs from node to
// node.
Millis GuessEnd(const Holder& holder, const Group& group, Millis now) {
  constexpr int kLoyalty = 8;
  if (holder.end != kNever) return std::max(holder.end, now);
  const bool is_kept = std::ranges::any_of(holder.slots, [&](const Slot& slot) {
    return std::ranges::binary_search(group.kept_rooms, slot.room);
  });
  return now + std::max(now - holder.started, Millis(0)) / (is_kept ? kLoyalty : 1);
}

// An end within this time that is certain is worth more than any guess.
constexpr Millis kDoubt = std::chrono::days(1);

}  // namespace

Reservation Reserve(const Board& board, const Quotas& quotas, const Group& group, Rooms future,
                    const Preferences& preferences, Millis now) {
  Reservation reservation{.group = &group, .tier = quotas.TierOf(group), .until = now};
  using End = std::tuple<Millis, uint64_t, const Holder*>;
  std::vector<End> ends;
  ends.reserve(board.holders().size());
  std::vector<const Holder*> gone;
  for (const auto& [job, holder] : board.holders()) {
    if (holder.leaving) {
      gone.push_back(&holder);
    } else {
      const Millis end = GuessEnd(holder, group, now) + (holder.end == kNever ? kDoubt : Millis(0));
      ends.emplace_back(MayPreempt(reservation.tier, holder, quotas) ? now : end, job, &holder);
    }
  }
  std::ranges::make_heap(ends, std::greater());
  Tally tally(*group.demand, std::move(future));
  const auto place = [&] {
    return tally.missing() == 0 ? Place(*group.demand, tally.rooms(), preferences) : std::nullopt;
  };
  std::optional<Slots> slots = place();
  while (!slots && !ends.empty()) {
    const Millis next = std::get<Millis>(ends.front());
    while (!ends.empty() && std::get<Millis>(ends.front()) == next) {
      std::ranges::pop_heap(ends, std::greater());
      tally.Give(gone.emplace_back(std::get<const Holder*>(ends.back()))->slots);
      ends.pop_back();
    }
    slots = place();
  }
  // Else a claim or a leftover is in its way, for who knows how long.
  const bool is_foreseen = slots.has_value();
  Rooms idle = is_foreseen ? Rooms() : board.idle();
  for (size_t at = 0; at < idle.size(); ++at) idle[at].open = tally.rooms()[at].open;
  const Rooms& then = is_foreseen ? tally.rooms() : idle;
  if (!is_foreseen) slots = Place(*group.demand, idle);
  for (const Slot& slot : slots.value_or(Slots()))
    reservation.rooms.try_emplace(slot.room, then[slot.room]).first->second.Take(slot);
  std::ranges::copy_if(gone, std::back_inserter(reservation.awaited), [&](const Holder* holder) {
    return std::ranges::any_of(holder->slots,
                               [&](const Slot& slot) { return reservation.rooms.contains(slot.room); });
  });
  for (const Holder* holder : reservation.awaited) {
    if (is_foreseen && !holder->leaving && !MayPreempt(reservation.tier, *holder, quotas))
      reservation.until = std::max(reservation.until, GuessEnd(*holder, group, now));
  }
  if (!is_foreseen || std::ranges::count(gone, kNever, &Holder::end) != 0) return reservation;
  reservation.before = then;
  for (size_t at = 0; at < then.size(); ++at)
    reservation.has_alternatives |=
        group.demand->MayUse(at, reservation.rooms.contains(at) ? reservation.rooms.at(at) : then[at]);
  return reservation;
}

}  // namespace muster::policy
