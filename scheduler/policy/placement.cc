#include "scheduler/policy/placement.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "scheduler/policy/gpu_affinity.h"

namespace muster::policy {
namespace {

// Which role chooses first can decide whether all fit. This many orders cover all those of four roles.
constexpr int kMaxRoleOrders = 24;

// A node's state during one try at placement.
struct Spot {
  size_t at;
  // Points into the FreeMap until a replica is placed here, as few of the nodes get one.
  const NodeFree* node;
  bool has_spread_replica = false;
  bool is_owed = false;
  // Of its rack: lower comes before a tighter fit, and after an equal one.
  int64_t rack_first = 0;
  int64_t rack_last = 0;
};
using Spots = std::vector<Spot>;
// What is left on the nodes that have got a replica, by position.
using Occupied = std::map<size_t, NodeFree>;

// Free GPUs that lack their share of the node's CPUs or memory.
int64_t StrandedGpus(const Host& host, int64_t gpus, int64_t cpus, int64_t memory_mib) {
  const auto served = [&](int64_t free, int64_t all) {
    return all == 0 ? gpus : free * static_cast<int64_t>(host.gpus.size()) / all;
  };
  return gpus - std::min({gpus, served(cpus, host.cpus), served(memory_mib, host.memory_mib)});
}

bool WouldStrand(const NodeFree& node_free, const pb::RoleSpec& role) {
  return role.gpus() == 0 &&
         StrandedGpus(*node_free.host, node_free.gpu_count, node_free.cpus - role.cpus(),
                      node_free.memory_mib - static_cast<int64_t>(role.memory_mib())) >
             StrandedGpus(*node_free.host, node_free.gpu_count, node_free.cpus, node_free.memory_mib);
}

// What is free there.
std::pair<int64_t, int64_t> FreeIn(const Spots& spots) {
  std::pair<int64_t, int64_t> size;
  for (const Spot& spot : spots) size = {size.first + spot.node->gpu_count, size.second + spot.node->cpus};
  return size;
}

const std::string* LabelOf(const NodeFree& node_free, const std::string& key) {
  const auto label = node_free.host->labels.find(key);
  return label == node_free.host->labels.end() ? nullptr : &label->second;
}

bool AreIdleAndAlike(const NodeFree& a, const NodeFree& b) {
  return a.placement_count == 0 && b.placement_count == 0 && a.gpu_count == b.gpu_count && a.cpus == b.cpus &&
         a.memory_mib == b.memory_mib && a.host->suspect == b.host->suspect && a.host->labels.empty() &&
         b.host->labels.empty();
}

class Placer {
 public:
  Placer(const Demand& demand, const FreeMap& free_map, const Preferences& preferences)
      : demand_(demand), free_map_(free_map), preferences_(preferences) {
    for (const pb::RoleSpec& role : demand.spec().roles()) wanted_.push_back(role.replicas());
  }

  // One of the role's replicas is there already.
  void Keep(int role, size_t at) {
    --wanted_[role];
    kept_[at] |= demand_.spec().roles(role).spread();
  }

  [[nodiscard]] std::optional<NodeAllocations> Run() const {
    Spots spots;
    spots.reserve(free_map_.size());
    bool has_labels = false;
    size_t alike = 0;
    const size_t enough_alike = EnoughAlike();
    for (size_t at = 0; at < free_map_.size(); ++at) {
      const bool is_alike = !spots.empty() && AreIdleAndAlike(*spots.back().node, free_map_[at]);
      if ((is_alike && alike >= enough_alike) || !demand_.MayUse(at, free_map_[at])) continue;
      alike = is_alike ? alike + 1 : 1;
      has_labels |= !free_map_[at].host->labels.empty();
      spots.push_back({at, &free_map_[at], kept_.contains(at) && kept_.at(at),
                       !kept_.contains(at) && std::ranges::binary_search(demand_.owed(), at)});
    }
    const bool is_gang = std::reduce(wanted_.begin(), wanted_.end()) + kept_.size() > 1;
    std::vector<Spots> widest;
    for (const std::string& key : preferences_.topology) {
      std::vector<Spots> domains = has_labels ? Domains(spots, key) : std::vector<Spots>();
      for (size_t i = 0; is_gang && i < domains.size(); ++i) {
        if (!HasWhatIsKept(*domains[i][0].node, key)) continue;
        if (auto node_allocations = PlaceIn(domains[i])) return node_allocations;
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
  // Of nodes that rank the same, the first are taken. So a large idle cluster needs no look at the others,
  // unless the job could tell them apart.
  [[nodiscard]] size_t EnoughAlike() const {
    const pb::JobSpec& spec = demand_.spec();
    const bool is_plain = spec.roles_size() == 1 && spec.roles(0).gpus() > 0 &&
                          spec.roles(0).gpu_share() == 0 && spec.data().empty() && demand_.owed().empty() &&
                          kept_.empty();
    return is_plain && preferences_.busy_until.empty() ? wanted_[0] : SIZE_MAX;
  }

  // The topology domains with the least free resources come first.
  static std::vector<Spots> Domains(const Spots& spots, const std::string& key) {
    std::map<std::string_view, Spots> by_value;
    for (const Spot& spot : spots) {
      if (const std::string* value = LabelOf(*spot.node, key)) by_value[*value].push_back(spot);
    }
    std::vector<Spots> domains;
    domains.reserve(by_value.size());
    for (auto& [value, members] : by_value) domains.push_back(std::move(members));
    std::ranges::stable_sort(domains, {}, FreeIn);
    return domains;
  }

  [[nodiscard]] bool HasWhatIsKept(const NodeFree& member, const std::string& key) const {
    return std::ranges::all_of(kept_, [&](const auto& entry) {
      const std::string* value = LabelOf(free_map_[entry.first], key);
      return value != nullptr && *value == *LabelOf(member, key);
    });
  }

  [[nodiscard]] std::optional<NodeAllocations> PlaceIn(const Spots& spots) const {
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
      if (auto node_allocations = PlaceInOrder(order, spots)) return node_allocations;
      if (!std::ranges::next_permutation(order, is_pickier).found) break;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<NodeAllocations> PlaceInOrder(const std::vector<int>& order,
                                                            Spots spots) const {
    std::vector<NodeAllocations> by_role(order.size());
    Occupied occupied;
    for (const int role : order) {
      by_role[role] = PlaceRole(role, spots, occupied);
      if (by_role[role].size() < wanted_[role]) return std::nullopt;
    }
    NodeAllocations node_allocations;
    for (const NodeAllocations& some : by_role)
      node_allocations.insert(node_allocations.end(), some.begin(), some.end());
    const auto is_used = [&](size_t at) {
      return kept_.contains(at) || std::ranges::count(node_allocations, at, &NodeAllocation::node) != 0;
    };
    return std::ranges::all_of(demand_.owed(), is_used) ? std::optional(std::move(node_allocations))
                                                        : std::nullopt;
  }

  // The fullest node stays the fullest as it fills, so one sort serves all the role's replicas.
  [[nodiscard]] NodeAllocations PlaceRole(int index, Spots& spots, Occupied& occupied) const {
    const pb::RoleSpec& role = demand_.spec().roles(index);
    NodeAllocations node_allocations;
    const auto takes_one = [&](const Spot* spot) {
      return node_allocations.size() < wanted_[index] && !(role.spread() && spot->has_spread_replica) &&
             demand_.FitIn(index, spot->at, *spot->node).replicas > 0;
    };
    std::vector<Spot*> fitting;
    for (Spot& spot : spots) {
      if (takes_one(&spot)) fitting.push_back(&spot);
    }
    const std::vector<Spot*> candidates = BestFirst(index, fitting);
    for (Spot* spot : candidates) {
      if (spot->is_owed && takes_one(spot)) node_allocations.push_back(Occupy(index, *spot, occupied));
    }
    for (const bool may_strand : {false, true}) {
      for (Spot* spot : candidates) {
        while (takes_one(spot) && (may_strand || !WouldStrand(*spot->node, role)))
          node_allocations.push_back(Occupy(index, *spot, occupied));
      }
    }
    return node_allocations;
  }

  // Each spot takes at least one replica, so only as many as the role has replicas can matter, unless one
  // must be used or may be passed over.
  [[nodiscard]] std::vector<Spot*> BestFirst(int index, const std::vector<Spot*>& spots) const {
    const pb::RoleSpec& role = demand_.spec().roles(index);
    const auto rank = [&](Spot* spot) {
      return std::tuple(spot->node->host->suspect, spot->rack_first, MissingData(*spot),
                        role.gpu_share() > 0 ? TightestGpu(index, *spot).first : 0, spot->node->gpu_count,
                        role.gpus() > 0 ? Overhang(*spot) : Millis(0), spot->node->cpus,
                        spot->node->memory_mib, spot->rack_last, spot);
    };
    const bool needs_all = role.gpus() == 0 || !demand_.owed().empty();
    std::vector<decltype(rank(nullptr))> best(needs_all ? spots.size()
                                                        : std::min(spots.size(), wanted_[index]));
    std::ranges::partial_sort_copy(spots | std::views::transform(rank), best);
    std::vector<Spot*> sorted;
    sorted.reserve(best.size());
    for (const auto& each : best) sorted.push_back(std::get<Spot*>(each));
    return sorted;
  }

  // For a role that needs a part of a GPU: the least that is free of any GPU which has room for it, and that
  // GPU's position. Parts go there, so that whole GPUs stay free.
  [[nodiscard]] std::pair<int64_t, size_t> TightestGpu(int role, const Spot& spot) const {
    const GpuSet gpus = demand_.GpusIn(role, spot.at, *spot.node);
    std::pair<int64_t, size_t> tightest(INT64_MAX, 0);
    for (size_t gpu = 0; gpu < spot.node->host->gpus.size(); ++gpu) {
      if (gpus[gpu]) tightest = std::min(tightest, {spot.node->FreePart(gpu), gpu});
    }
    return tightest;
  }

  // How much of the job's data the node would have to fetch.
  [[nodiscard]] uint64_t MissingData(const Spot& spot) const {
    uint64_t bytes = 0;
    for (const pb::DataSource& data : demand_.spec().data())
      bytes += spot.node->host->data_sets.contains(data.id()) ? 0 : data.bytes() + 1;
    return bytes;
  }

  // How much longer the node would be busy. Jobs that end together leave a whole node.
  [[nodiscard]] Millis Overhang(const Spot& spot) const {
    if (preferences_.busy_until.empty()) return Millis(0);
    return std::max(preferences_.end - preferences_.busy_until[spot.at], Millis(0));
  }

  NodeAllocation Occupy(int index, Spot& spot, Occupied& occupied) const {
    const pb::RoleSpec& role = demand_.spec().roles(index);
    NodeFree& node_free = occupied.try_emplace(spot.at, *spot.node).first->second;
    spot.node = &node_free;
    GpuSet free = demand_.GpusIn(index, spot.at, node_free);
    if (role.gpu_share() > 0) {
      const auto [part, gpu] = TightestGpu(index, spot);
      // Among GPUs that are wholly free, ChooseGpus leaves close groups whole.
      if (part < jobspec::kWholeGpu) free = GpuSet().set(gpu);
    }
    NodeAllocation node_allocation{
        .node = spot.at,
        .cpus = role.exclusive() && role.spread() ? node_free.cpus : CpusOn(*node_free.host, role),
        .memory_mib = role.all_memory() ? node_free.memory_mib : static_cast<int64_t>(role.memory_mib()),
        .gpus = role.all_gpus() ? free : ChooseGpus(spot, free, role.gpus()),
        .gpu_part = jobspec::PartOfEachGpu(role)};
    node_free.Take(node_allocation);
    // A job does not keep itself out.
    --node_free.placement_count;
    node_allocation.exclusive = role.exclusive();
    spot.has_spread_replica |= role.spread();
    spot.is_owed = false;
    return node_allocation;
  }

  [[nodiscard]] GpuSet ChooseGpus(const Spot& spot, const GpuSet& free, size_t count) const {
    const Host& host = *spot.node->host;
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
  const FreeMap& free_map_;
  const Preferences& preferences_;
  // Replicas, by role.
  std::vector<size_t> wanted_;
  // The nodes of the kept replicas, by position, and whether the replica there is spread.
  std::map<size_t, bool> kept_;
};

// Without the GPUs that `is_wanted` refuses.
FreeMap OnlyGpus(FreeMap free_map, const auto& is_wanted) {
  for (NodeFree& node_free : free_map) {
    GpuSet others;
    for (size_t gpu = 0; gpu < node_free.host->gpus.size(); ++gpu)
      others[gpu] = !is_wanted(*node_free.host, node_free.host->gpus[gpu]);
    if (others.any()) node_free.Withhold(others);
  }
  return free_map;
}

// A gang runs at the pace of its slowest GPU, and no program spans two makes. So this tries `place` with the
// GPUs of each model, and then with those of each make. `kept` are the GPUs that the job has already.
std::optional<NodeAllocations> PlaceOnLikeGpus(const Demand& demand, const FreeMap& free_map,
                                               const NodeAllocations& kept, const auto& place) {
  if (demand.models().empty()) return place(free_map);
  std::set<std::string_view> kept_models;
  std::set<bool> kept_makes;
  for (const NodeAllocation& each : kept) {
    const Host& host = *free_map[each.node].host;
    for (size_t gpu = 0; gpu < host.gpus.size(); ++gpu) {
      if (!each.gpus[gpu]) continue;
      kept_models.insert(host.gpus[gpu].model);
      kept_makes.insert(host.is_amd);
    }
  }
  // The best has the fewest suspect nodes, and then the fewest GPUs free.
  std::optional<NodeAllocations> best;
  std::pair<int64_t, int64_t> lowest;
  const auto consider = [&](const auto& is_wanted) {
    const FreeMap only = OnlyGpus(free_map, is_wanted);
    std::optional<NodeAllocations> found = place(only);
    if (!found) return;
    std::pair<int64_t, int64_t> cost;
    for (const NodeAllocation& each : *found) cost.first += only[each.node].host->suspect ? 1 : 0;
    for (const NodeFree& node_free : only) cost.second += node_free.open ? node_free.gpu_count : 0;
    if (best && cost >= lowest) return;
    best = std::move(found);
    lowest = cost;
  };
  for (const std::string& model : demand.models()) {
    if (!kept_models.empty() && !kept_models.contains(model)) continue;
    consider([&](const Host&, const Host::Gpu& gpu) { return gpu.model == model; });
  }
  if (best || !demand.could_mix_makes()) return best ? best : place(free_map);
  for (const bool is_amd : {false, true}) {
    if (!kept_makes.contains(!is_amd))
      consider([&](const Host& host, const Host::Gpu&) { return host.is_amd == is_amd; });
  }
  return best;
}

}  // namespace

std::optional<NodeAllocations> Place(const Demand& demand, const FreeMap& free_map,
                                     const Preferences& preferences) {
  if (!demand.models().empty() && !MightFit(demand, free_map)) return std::nullopt;
  return PlaceOnLikeGpus(demand, free_map, {}, [&](const FreeMap& only) {
    return MightFit(demand, only) ? Placer(demand, only, preferences).Run() : std::nullopt;
  });
}

bool MightFit(const Demand& demand, const FreeMap& free_map) {
  for (int role = 0; role < demand.spec().roles_size(); ++role) {
    int64_t missing = demand.spec().roles(role).replicas();
    for (size_t at = 0; at < free_map.size() && missing > 0; ++at)
      missing -= demand.FitIn(role, at, free_map[at]).replicas;
    if (missing > 0) return false;
  }
  return true;
}

std::optional<pb::Allocation> Refill(const Demand& demand, FreeMap free_map, const pb::Allocation& held,
                                     const Preferences& preferences) {
  const NodeAllocations kept = ToNodeAllocations(held, free_map);
  // The role and the node of each kept replica.
  std::vector<std::pair<int, size_t>> places;
  int position = 0;
  auto node_allocation = kept.begin();
  for (int role = 0; role < demand.spec().roles_size(); ++role) {
    for (uint32_t index = 0; index < demand.spec().roles(role).replicas(); ++index) {
      if (held.placements(position++).node().empty()) continue;
      places.emplace_back(role, node_allocation->node);
      --free_map[node_allocation->node].placement_count;
      free_map[node_allocation++->node].exclusive_count = 0;
    }
  }
  const std::optional<NodeAllocations> node_allocations =
      PlaceOnLikeGpus(demand, free_map, kept, [&](const FreeMap& only) {
        Placer placer(demand, only, preferences);
        for (const auto& [role, at] : places) placer.Keep(role, at);
        return placer.Run();
      });
  if (!node_allocations) return std::nullopt;
  const pb::Allocation found = ToAllocation(*node_allocations, free_map);
  pb::Allocation whole = held;
  int next = 0;
  for (pb::Placement& placement : *whole.mutable_placements()) {
    if (placement.node().empty()) placement = found.placements(next++);
  }
  return whole;
}

std::optional<pb::Allocation> Place(const pb::JobSpec& spec, const Supply& supply, Horizon horizon,
                                    const Rules& rules) {
  const FreeMap free_map = SnapshotFree(supply, horizon);
  const std::optional<NodeAllocations> node_allocations = Place(Demand(spec, rules, free_map), free_map);
  return node_allocations ? std::optional(ToAllocation(*node_allocations, free_map)) : std::nullopt;
}

}  // namespace muster::policy
