#include "scheduler/policy/placement.h"

#include <algorithm>
#include <numeric>

#include "scheduler/policy/closeness.h"

namespace muster::policy {
namespace {

// Which role chooses first can decide whether all fit. This many orders cover all those of four roles.
constexpr int kMaxRoleOrders = 24;

// A room during one try.
struct Spot {
  size_t at;
  Room room;
  bool has_spread_replica = false;
  bool is_owed = false;
  // Of its rack: lower comes before a tighter fit, and after an equal one.
  int64_t rack_first = 0;
  int64_t rack_last = 0;
};
using Spots = std::vector<Spot>;

// Free GPUs that lack their share of the node's CPUs or memory.
int64_t StrandedGpus(const Host& host, int64_t gpus, int64_t cpus, int64_t memory_mib) {
  const auto served = [&](int64_t free, int64_t all) {
    return all == 0 ? gpus : free * static_cast<int64_t>(host.gpus.size()) / all;
  };
  return gpus - std::min({gpus, served(cpus, host.cpus), served(memory_mib, host.memory_mib)});
}

bool WouldStrand(const Room& room, const pb::RoleSpec& role) {
  return role.gpus() == 0 && StrandedGpus(*room.host, room.gpu_count, room.cpus - role.cpus(),
                                          room.memory_mib - static_cast<int64_t>(role.memory_mib())) >
                                 StrandedGpus(*room.host, room.gpu_count, room.cpus, room.memory_mib);
}

// What is free there.
std::pair<int64_t, int64_t> SizeOf(const Spots& spots) {
  std::pair<int64_t, int64_t> size;
  for (const Spot& spot : spots) size = {size.first + spot.room.gpu_count, size.second + spot.room.cpus};
  return size;
}

const std::string* LabelOf(const Room& room, const std::string& key) {
  const auto label = room.host->labels.find(key);
  return label == room.host->labels.end() ? nullptr : &label->second;
}

class Placer {
 public:
  Placer(const Demand& demand, const Rooms& rooms, const Preferences& preferences)
      : demand_(demand), rooms_(rooms), preferences_(preferences) {
    for (const pb::RoleSpec& role : demand.spec().roles()) wanted_.push_back(role.replicas());
  }

  // One of the role's replicas is there already.
  void Keep(int role, size_t at) {
    --wanted_[role];
    kept_[at] |= demand_.spec().roles(role).spread();
  }

  [[nodiscard]] std::optional<Slots> Run() const {
    Spots spots;
    for (size_t at = 0; at < rooms_.size(); ++at) {
      if (!demand_.MayUse(at, rooms_[at])) continue;
      spots.push_back({at, rooms_[at], kept_.contains(at) && kept_.at(at),
                       !kept_.contains(at) && std::ranges::binary_search(demand_.owed(), at)});
    }
    const bool is_gang = std::reduce(wanted_.begin(), wanted_.end()) + kept_.size() > 1;
    std::vector<Spots> widest;
    for (const std::string& key : preferences_.topology) {
      std::vector<Spots> domains = Domains(spots, key);
      for (size_t i = 0; is_gang && i < domains.size(); ++i) {
        if (!HasWhatIsKept(domains[i][0].room, key)) continue;
        if (auto slots = PlaceIn(domains[i])) return slots;
      }
      if (!domains.empty()) widest = std::move(domains);
    }
    if (is_gang && preferences_.must_stay_together) return std::nullopt;
    // A gang takes the emptiest racks, to span the fewest. One replica leaves those alone.
    for (size_t i = 0; i < widest.size(); ++i) {
      for (const Spot& member : widest[i]) {
        Spot& spot = *std::ranges::lower_bound(spots, member.at, {}, &Spot::at);
        (is_gang ? spot.rack_first : spot.rack_last) = static_cast<int64_t>(i + 1) * (is_gang ? -1 : 1);
      }
    }
    return PlaceIn(spots);
  }

 private:
  // Those with the least room come first.
  static std::vector<Spots> Domains(const Spots& spots, const std::string& key) {
    std::map<std::string_view, Spots> by_value;
    for (const Spot& spot : spots) {
      if (const std::string* value = LabelOf(spot.room, key)) by_value[*value].push_back(spot);
    }
    std::vector<Spots> domains;
    domains.reserve(by_value.size());
    for (auto& [value, members] : by_value) domains.push_back(std::move(members));
    std::ranges::stable_sort(domains, {}, SizeOf);
    return domains;
  }

  [[nodiscard]] bool HasWhatIsKept(const Room& member, const std::string& key) const {
    return std::ranges::all_of(kept_, [&](const auto& entry) {
      const std::string* value = LabelOf(rooms_[entry.first], key);
      return value != nullptr && *value == *LabelOf(member, key);
    });
  }

  [[nodiscard]] std::optional<Slots> PlaceIn(const Spots& spots) const {
    const auto is_pickier = [&](int a, int b) {
      const auto needs = [&](int index) {
        const pb::RoleSpec& role = demand_.spec().roles(index);
        return std::tuple(!role.gpu_type().empty(), role.gpus(), role.cpus(), role.memory_mib(),
                          role.spread(), -index);
      };
      return needs(a) > needs(b);
    };
    std::vector<int> order(wanted_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, is_pickier);
    for (int tries = 0; tries < kMaxRoleOrders; ++tries) {
      if (auto slots = PlaceInOrder(order, spots)) return slots;
      if (!std::ranges::next_permutation(order, is_pickier).found) break;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Slots> PlaceInOrder(const std::vector<int>& order, Spots spots) const {
    std::vector<Slots> by_role(order.size());
    for (const int role : order) {
      by_role[role] = PlaceRole(role, spots);
      if (by_role[role].size() < wanted_[role]) return std::nullopt;
    }
    Slots slots;
    for (const Slots& some : by_role) slots.insert(slots.end(), some.begin(), some.end());
    const auto is_used = [&](size_t at) {
      return kept_.contains(at) || std::ranges::count(slots, at, &Slot::room) != 0;
    };
    return std::ranges::all_of(demand_.owed(), is_used) ? std::optional(std::move(slots)) : std::nullopt;
  }

  // The tightest room stays the tightest as it fills, so one sort serves all the role's replicas.
  [[nodiscard]] Slots PlaceRole(int index, Spots& spots) const {
    const pb::RoleSpec& role = demand_.spec().roles(index);
    Slots slots;
    const auto takes_one = [&](const Spot* spot) {
      return slots.size() < wanted_[index] && !(role.spread() && spot->has_spread_replica) &&
             demand_.FitIn(index, spot->at, spot->room).replicas > 0;
    };
    std::vector<Spot*> candidates;
    for (Spot& spot : spots) {
      if (takes_one(&spot)) candidates.push_back(&spot);
    }
    std::ranges::stable_sort(candidates, {}, [&](const Spot* spot) {
      return std::tuple(spot->room.host->suspect, spot->rack_first, spot->room.gpu_count,
                        role.gpus() > 0 ? Overhang(*spot) : Millis(0), spot->room.cpus, spot->room.memory_mib,
                        spot->rack_last);
    });
    for (Spot* spot : candidates) {
      if (spot->is_owed && takes_one(spot)) slots.push_back(Occupy(index, *spot));
    }
    for (const bool may_strand : {false, true}) {
      for (Spot* spot : candidates) {
        while (takes_one(spot) && (may_strand || !WouldStrand(spot->room, role)))
          slots.push_back(Occupy(index, *spot));
      }
    }
    return slots;
  }

  // How much longer the node would be busy. Jobs that end together leave a whole node.
  [[nodiscard]] Millis Overhang(const Spot& spot) const {
    if (preferences_.busy_until.empty()) return Millis(0);
    return std::max(preferences_.end - preferences_.busy_until[spot.at], Millis(0));
  }

  Slot Occupy(int index, Spot& spot) const {
    const pb::RoleSpec& role = demand_.spec().roles(index);
    Room& room = spot.room;
    const GpuSet free = demand_.GpusIn(index, spot.at, room);
    Slot slot{.room = spot.at,
              .cpus = role.exclusive() && role.spread() ? room.cpus : CpusOn(*room.host, role),
              .memory_mib = role.all_memory() ? room.memory_mib : static_cast<int64_t>(role.memory_mib()),
              .gpus = role.all_gpus() ? free : ChooseGpus(spot, free, role.gpus())};
    room.Take(slot);
    // A job does not keep itself out.
    --room.tenants;
    slot.exclusive = role.exclusive();
    spot.has_spread_replica |= role.spread();
    spot.is_owed = false;
    return slot;
  }

  [[nodiscard]] GpuSet ChooseGpus(const Spot& spot, const GpuSet& free, size_t count) const {
    const Host& host = *spot.room.host;
    Gpus candidates;
    for (size_t at = 0; at < host.gpus.size(); ++at) {
      if (free[at]) candidates.push_back(&host.gpus[at]);
    }
    if (preferences_.present != nullptr) {
      const GpuSet& free_now = (*preferences_.present)[spot.at].gpus;
      std::ranges::stable_partition(candidates,
                                    [&](const Host::Gpu* gpu) { return !free_now[gpu - host.gpus.data()]; });
      candidates.resize(count);
    }
    GpuSet chosen;
    for (const Host::Gpu* gpu : ChooseClose(host, candidates, count)) chosen[gpu - host.gpus.data()] = true;
    return chosen;
  }

  const Demand& demand_;
  const Rooms& rooms_;
  const Preferences& preferences_;
  // Replicas, by role.
  std::vector<size_t> wanted_;
  // Rooms, and whether the replica there is spread.
  std::map<size_t, bool> kept_;
};

}  // namespace

std::optional<Slots> Place(const Demand& demand, const Rooms& rooms, const Preferences& preferences) {
  return MightFit(demand, rooms) ? Placer(demand, rooms, preferences).Run() : std::nullopt;
}

bool MightFit(const Demand& demand, const Rooms& rooms) {
  for (int role = 0; role < demand.spec().roles_size(); ++role) {
    int64_t missing = demand.spec().roles(role).replicas();
    for (size_t at = 0; at < rooms.size() && missing > 0; ++at)
      missing -= demand.FitIn(role, at, rooms[at]).replicas;
    if (missing > 0) return false;
  }
  return true;
}

std::optional<pb::Allocation> Refill(const Demand& demand, Rooms rooms, const pb::Allocation& held,
                                     const Preferences& preferences) {
  const Slots kept = ToSlots(held, rooms);
  Placer placer(demand, rooms, preferences);
  int position = 0;
  auto slot = kept.begin();
  for (int role = 0; role < demand.spec().roles_size(); ++role) {
    for (uint32_t index = 0; index < demand.spec().roles(role).replicas(); ++index) {
      if (held.placements(position++).node().empty()) continue;
      placer.Keep(role, slot->room);
      --rooms[slot->room].tenants;
      rooms[slot++->room].exclusive_tenants = 0;
    }
  }
  const std::optional<Slots> slots = placer.Run();
  if (!slots) return std::nullopt;
  const pb::Allocation found = ToAllocation(*slots, rooms);
  pb::Allocation whole = held;
  int next = 0;
  for (pb::Placement& placement : *whole.mutable_placements()) {
    if (placement.node().empty()) placement = found.placements(next++);
  }
  return whole;
}

std::optional<pb::Allocation> Place(const pb::JobSpec& spec, const Supply& supply, Horizon horizon,
                                    const Rules& rules) {
  const Rooms rooms = Survey(supply, horizon);
  const std::optional<Slots> slots = Place(Demand(spec, rules, rooms), rooms);
  return slots ? std::optional(ToAllocation(*slots, rooms)) : std::nullopt;
}

}  // namespace muster::policy
