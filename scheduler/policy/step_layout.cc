#include "scheduler/policy/step_layout.h"

#include <algorithm>

#include "jobspec/model/limits.h"

namespace muster::policy {
namespace {

struct Seat {
  uint32_t position;
  uint32_t capacity;
  bool is_included;
  uint32_t tasks = 0;
};

uint32_t Capacity(const pb::StepShape& shape, const StepCapacity& capacity) {
  const auto gpus = static_cast<uint32_t>(capacity.free_gpus.size());
  if (capacity.free_cpus < (shape.exact() ? 0 : capacity.cpus) || gpus < shape.gpus_per_node()) return 0;
  uint32_t tasks = jobspec::kMaxProcsPerReplica;
  if (!shape.overcommit()) tasks = std::min(tasks, capacity.free_cpus / std::max(shape.cpus_per_task(), 1U));
  if (shape.tasks_per_node() > 0) tasks = std::min(tasks, shape.tasks_per_node());
  return shape.gpus_per_task() > 0 ? std::min(tasks, gpus / shape.gpus_per_task()) : tasks;
}

// One task to each in turn, for as long as it has room.
bool Deal(const pb::StepShape& shape, std::vector<Seat>& seats) {
  seats.resize(shape.nodes());
  std::ranges::sort(seats, {}, &Seat::position);
  uint32_t dealt = 0;
  for (uint32_t round = 0; round < jobspec::kMaxProcsPerReplica && dealt < shape.tasks(); ++round) {
    for (Seat& seat : seats) {
      if (dealt == shape.tasks() || seat.tasks == seat.capacity) continue;
      ++seat.tasks;
      ++dealt;
    }
  }
  return dealt == shape.tasks();
}

std::vector<pb::Step::Part> ToParts(const pb::StepShape& shape, const std::vector<Seat>& seats,
                                    std::span<const StepCapacity> capacities) {
  std::vector<pb::Step::Part> parts;
  for (const Seat& seat : seats) {
    const StepCapacity& capacity = capacities[seat.position];
    pb::Step::Part& part = parts.emplace_back();
    part.set_position(seat.position);
    part.set_cpus(shape.exact()
                      ? std::min(capacity.free_cpus, seat.tasks * std::max(shape.cpus_per_task(), 1U))
                      : capacity.cpus);
    const uint32_t gpus = std::max(shape.gpus_per_node(), shape.gpus_per_task() * seat.tasks);
    part.mutable_gpus()->Assign(capacity.free_gpus.begin(), capacity.free_gpus.begin() + gpus);
  }
  for (uint32_t rank = 0, at = 0; rank < shape.tasks();) {
    const bool has_room = std::cmp_less(parts[at].ranks_size(), seats[at].tasks);
    if (has_room) parts[at].add_ranks(rank++);
    if (!has_room || shape.cyclic()) at = (at + 1) % parts.size();
  }
  return parts;
}

// Keeps off the replicas that are `taken`.
std::optional<std::vector<pb::Step::Part>> LayOutComponent(const pb::StepShape& shape,
                                                           std::span<const StepCapacity> capacities,
                                                           const std::vector<bool>& taken) {
  std::vector<Seat> candidates;
  const size_t end = shape.end() == 0 ? capacities.size() : std::min<size_t>(shape.end(), capacities.size());
  for (uint32_t position = shape.first(); position < end; ++position) {
    if (taken[position]) continue;
    const bool is_included = std::ranges::count(shape.include(), position) != 0;
    const uint32_t capacity =
        std::ranges::count(shape.exclude(), position) != 0 ? 0 : Capacity(shape, capacities[position]);
    // With more named than it needs, any of those will do.
    if (capacity > 0 && (is_included || std::cmp_less(shape.include_size(), shape.nodes()))) {
      candidates.push_back({position, capacity, is_included});
    }
  }
  const auto included = static_cast<uint32_t>(std::ranges::count_if(candidates, &Seat::is_included));
  if (candidates.size() < shape.nodes() || included < std::min<uint32_t>(shape.include_size(), shape.nodes()))
    return std::nullopt;
  // The first replicas if they will do, else the roomiest.
  for (const bool by_capacity : {false, true}) {
    std::vector<Seat> seats = candidates;
    std::ranges::stable_sort(seats, std::greater(), [&](const Seat& seat) {
      return std::pair(seat.is_included, by_capacity ? seat.capacity : 0);
    });
    if (Deal(shape, seats)) return ToParts(shape, seats, capacities);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<pb::Step::Part>> LayOutStep(const pb::StepShape& shape,
                                                      std::span<const StepCapacity> capacities) {
  std::vector<bool> taken(capacities.size());
  if (shape.components().empty()) return LayOutComponent(shape, capacities, taken);
  std::vector<pb::Step::Part> parts;
  uint32_t first_rank = 0;
  for (int index = 0; index < shape.components_size(); ++index) {
    auto own = LayOutComponent(shape.components(index), capacities, taken);
    if (!own) return std::nullopt;
    for (pb::Step::Part& part : *own) {
      taken[part.position()] = true;
      part.set_component(index);
      for (uint32_t& rank : *part.mutable_ranks()) rank += first_rank;
      parts.push_back(std::move(part));
    }
    first_rank += shape.components(index).tasks();
  }
  return parts;
}

}  // namespace muster::policy
