#include "scheduler/policy/preemption.h"

#include <algorithm>

namespace muster::policy {
namespace {

using RunningJobs = std::vector<const RunningJob*>;

class VictimSearch {
 public:
  VictimSearch(const Demand& demand, FreeMap free_map, const Preferences& preferences, Millis now)
      : demand_(demand), preferences_(preferences), now_(now), tally_(demand, std::move(free_map)) {}

  std::optional<Eviction> Run(RunningJobs candidates) {
    if (PlaceJob() || !FitsWithout(candidates)) return std::nullopt;
    std::ranges::stable_sort(candidates, {},
                             [&](const RunningJob* holder) { return holder->LostWork(now_); });
    while (tally_.missing() > 0) {
      const RunningJobs next = BestNext(candidates);
      if (next.empty()) break;
      Choose(next, candidates);
    }
    // Counting replicas does not see all that roles, racks and nodelists need.
    if (!PlaceJob()) Choose(RunningJobs(candidates), candidates);
    std::ranges::stable_sort(chosen_, std::greater(),
                             [&](const RunningJob* holder) { return holder->LostWork(now_); });
    Eviction eviction;
    for (const RunningJob* holder : chosen_) {
      tally_.Take(holder->node_allocations);
      if (PlaceJob()) continue;
      tally_.Give(holder->node_allocations);
      eviction.victims.push_back(holder->job);
    }
    std::ranges::sort(eviction.victims);
    eviction.claim = PlaceJob().value_or(NodeAllocations());
    return eviction;
  }

 private:
  [[nodiscard]] std::optional<NodeAllocations> PlaceJob() const {
    return tally_.missing() == 0 ? Place(demand_, tally_.free_map(), preferences_) : std::nullopt;
  }

  auto IfGone(const RunningJobs& holders, const auto& look) {
    for (const RunningJob* holder : holders) tally_.Give(holder->node_allocations);
    const auto seen = look();
    for (const RunningJob* holder : holders) tally_.Take(holder->node_allocations);
    return seen;
  }
  bool FitsWithout(const RunningJobs& holders) {
    return IfGone(holders, [&] { return PlaceJob().has_value(); });
  }
  // In replicas.
  int64_t Gain(const RunningJobs& holders) {
    const int64_t before = tally_.missing();
    return before - IfGone(holders, [&] { return tally_.missing(); });
  }

  void Choose(const RunningJobs& victims, RunningJobs& candidates) {
    for (const RunningJob* victim : victims) {
      tally_.Give(victim->node_allocations);
      chosen_.push_back(victim);
      std::erase(candidates, victim);
    }
  }

  // Of one node's candidates, which are sorted by rising lost work: the fewest that make room for one more
  // replica.
  RunningJobs Cheapest(const RunningJobs& jobs_on_node) {
    for (const RunningJob* running_job : jobs_on_node) {
      if (Gain({running_job}) > 0) return {running_job};
    }
    if (Gain(jobs_on_node) == 0) return {};
    RunningJobs largest = jobs_on_node;
    std::ranges::stable_sort(largest, std::greater(), [](const RunningJob* holder) {
      const NodeAllocation& node_allocation = holder->node_allocations[0];
      return std::tuple(node_allocation.gpus.count(), node_allocation.gpu_part, node_allocation.cpus,
                        node_allocation.memory_mib);
    });
    RunningJobs some;
    while (Gain(some) == 0) some.push_back(largest[some.size()]);
    for (const RunningJob*& member : some) {
      const RunningJob* const original = member;
      for (const RunningJob* cheaper : jobs_on_node) {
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
  RunningJobs BestNext(const RunningJobs& candidates) {
    std::map<size_t, RunningJobs> by_node;
    for (const RunningJob* holder : candidates) {
      for (const NodeAllocation& node_allocation : holder->node_allocations) {
        RunningJobs& jobs_on_node = by_node[node_allocation.node];
        if (jobs_on_node.empty() || jobs_on_node.back() != holder) jobs_on_node.push_back(holder);
      }
    }
    RunningJobs best;
    std::pair<double, double> lowest;
    const auto consider = [&](const RunningJobs& some) {
      const auto gain = static_cast<double>(Gain(some));
      if (gain == 0) return;
      double loss = 0;
      for (const RunningJob* holder : some) loss += holder->LostWork(now_);
      const std::pair cost(static_cast<double>(some.size()) / gain, loss / gain);
      if (!best.empty() && cost >= lowest) return;
      best = some;
      lowest = cost;
    };
    for (const RunningJob* holder : candidates) consider({holder});
    for (const auto& [node, jobs_on_node] : by_node) consider(Cheapest(jobs_on_node));
    return best;
  }

  const Demand& demand_;
  const Preferences& preferences_;
  Millis now_;
  Tally tally_;
  RunningJobs chosen_;
};

}  // namespace

std::optional<Eviction> ChooseVictims(const Demand& demand, FreeMap free_map,
                                      std::vector<const RunningJob*> candidates,
                                      const Preferences& preferences, Millis now) {
  return VictimSearch(demand, std::move(free_map), preferences, now).Run(std::move(candidates));
}

}  // namespace muster::policy
