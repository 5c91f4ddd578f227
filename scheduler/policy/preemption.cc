#include "scheduler/policy/preemption.h"

#include <algorithm>

namespace muster::policy {
namespace {

using Holders = std::vector<const Holder*>;

class VictimSearch {
 public:
  VictimSearch(const Demand& demand, Rooms rooms, const Preferences& preferences, Millis now)
      : demand_(demand), preferences_(preferences), now_(now), tally_(demand, std::move(rooms)) {}

  std::optional<Eviction> Run(Holders candidates) {
    if (PlaceJob() || !FitsWithout(candidates)) return std::nullopt;
    std::ranges::stable_sort(candidates, {}, [&](const Holder* holder) { return holder->LostWork(now_); });
    while (tally_.missing() > 0) {
      const Holders next = BestNext(candidates);
      if (next.empty()) break;
      Choose(next, candidates);
    }
    // Counting replicas does not see all that roles, racks and nodelists need.
    if (!PlaceJob()) Choose(Holders(candidates), candidates);
    std::ranges::stable_sort(chosen_, std::greater(),
                             [&](const Holder* holder) { return holder->LostWork(now_); });
    Eviction eviction;
    for (const Holder* holder : chosen_) {
      tally_.Take(holder->slots);
      if (PlaceJob()) continue;
      tally_.Give(holder->slots);
      eviction.victims.push_back(holder->job);
    }
    std::ranges::sort(eviction.victims);
    eviction.claim = PlaceJob().value_or(Slots());
    return eviction;
  }

 private:
  [[nodiscard]] std::optional<Slots> PlaceJob() const {
    return tally_.missing() == 0 ? Place(demand_, tally_.rooms(), preferences_) : std::nullopt;
  }

  auto IfGone(const Holders& holders, const auto& look) {
    for (const Holder* holder : holders) tally_.Give(holder->slots);
    const auto seen = look();
    for (const Holder* holder : holders) tally_.Take(holder->slots);
    return seen;
  }
  bool FitsWithout(const Holders& holders) {
    return IfGone(holders, [&] { return PlaceJob().has_value(); });
  }
  // In replicas.
  int64_t Gain(const Holders& holders) {
    const int64_t before = tally_.missing();
    return before - IfGone(holders, [&] { return tally_.missing(); });
  }

  void Choose(const Holders& victims, Holders& candidates) {
    for (const Holder* victim : victims) {
      tally_.Give(victim->slots);
      chosen_.push_back(victim);
      std::erase(candidates, victim);
    }
  }

  // Of one room's, which come by rising loss: the fewest that make room for one more replica.
  Holders Cheapest(const Holders& tenants) {
    for (const Holder* tenant : tenants) {
      if (Gain({tenant}) > 0) return {tenant};
    }
    if (Gain(tenants) == 0) return {};
    Holders largest = tenants;
    std::ranges::stable_sort(largest, std::greater(), [](const Holder* holder) {
      const Slot& slot = holder->slots[0];
      return std::tuple(slot.gpus.count(), slot.cpus, slot.memory_mib);
    });
    Holders some;
    while (Gain(some) == 0) some.push_back(largest[some.size()]);
    for (const Holder*& member : some) {
      const Holder* const original = member;
      for (const Holder* cheaper : tenants) {
        if (cheaper == original) break;
        if (std::ranges::count(some, cheaper) != 0) continue;
        member = cheaper;
        if (Gain(some) > 0) break;
        member = original;
      }
    }
    return some;
  }

  // Those that cost the least for each replica that they make room for.
  Holders BestNext(const Holders& candidates) {
    std::map<size_t, Holders> by_room;
    for (const Holder* holder : candidates) {
      for (const Slot& slot : holder->slots) {
        Holders& tenants = by_room[slot.room];
        if (tenants.empty() || tenants.back() != holder) tenants.push_back(holder);
      }
    }
    Holders best;
    std::pair<double, double> lowest;
    const auto consider = [&](const Holders& some) {
      const auto gain = static_cast<double>(Gain(some));
      if (gain == 0) return;
      double loss = 0;
      for (const Holder* holder : some) loss += holder->LostWork(now_);
      const std::pair cost(static_cast<double>(some.size()) / gain, loss / gain);
      if (!best.empty() && cost >= lowest) return;
      best = some;
      lowest = cost;
    };
    for (const Holder* holder : candidates) consider({holder});
    for (const auto& [room, tenants] : by_room) consider(Cheapest(tenants));
    return best;
  }

  const Demand& demand_;
  const Preferences& preferences_;
  Millis now_;
  Tally tally_;
  Holders chosen_;
};

}  // namespace

std::optional<Eviction> ChooseVictims(const Demand& demand, Rooms rooms,
                                      std::vector<const Holder*> candidates, const Preferences& preferences,
                                      Millis now) {
  return VictimSearch(demand, std::move(rooms), preferences, now).Run(std::move(candidates));
}

}  // namespace muster::policy
