#include "scheduler/policy/gpu_affinity.h"

#include <algorithm>

namespace muster::policy {
namespace {

// The work grows with the cube of this.
constexpr size_t kMaxCompared = 32;

int64_t DistanceTo(const Host& host, const Host::Gpu& gpu, const Gpus& others) {
  int64_t sum = 0;
  for (const Host::Gpu* other : others) sum += gpu.distances[other - host.gpus.data()];
  return sum;
}

int64_t DistanceBetween(const Host& host, const Gpus& some, const Gpus& others) {
  int64_t sum = 0;
  for (const Host::Gpu* gpu : some) sum += DistanceTo(host, *gpu, others);
  return sum;
}

}  // namespace

Gpus ChooseClose(const Host& host, const Gpus& candidates, size_t count) {
  Gpus best(candidates.begin(), candidates.begin() + static_cast<ptrdiff_t>(count));
  const auto is_unknown = [](const Host::Gpu* gpu) { return gpu->distances.empty(); };
  if (count == 0 || count == candidates.size() || candidates.size() > kMaxCompared ||
      std::ranges::any_of(candidates, is_unknown)) {
    return best;
  }
  std::pair<int64_t, int64_t> best_score = {INT64_MAX, 0};
  for (const Host::Gpu* seed : candidates) {
    Gpus group = {seed};
    Gpus rest = candidates;
    std::erase(rest, seed);
    while (group.size() < count) {
      const auto nearest = std::ranges::min_element(
          rest, {}, [&](const Host::Gpu* gpu) { return DistanceTo(host, *gpu, group); });
      group.push_back(*nearest);
      rest.erase(nearest);
    }
    const std::pair score = {DistanceBetween(host, group, group), -DistanceBetween(host, group, rest)};
    if (score >= best_score) continue;
    best_score = score;
    best = group;
  }
  std::ranges::sort(best);
  return best;
}

}  // namespace muster::policy
