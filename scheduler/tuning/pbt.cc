// Population-based training. Each generation has one trial for each member of the population. A trial goes on
// from its member's last trial, unless that was among the worst: it then goes on from one of the best, with
// changed parameters.
#include <algorithm>

#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"
#include "scheduler/tuning/algorithms.h"

namespace muster::tuning {
namespace {

Point Mutate(const Space& space, Point point, Random& random) {
  // Of a parameter's range.
  constexpr double kNudge = 0.1;
  const Point fresh = space.Draw(random);
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (Uniform(random) < jobspec::AlgorithmSetting(space.search(), "resample")) {
      point[axis] = fresh[axis];
    } else if (space[axis].is_ordered()) {
      const double step =
          std::max(kNudge, space[axis].count() > 0 ? 1 / static_cast<double>(space[axis].count()) : 0);
      point[axis] += Uniform(random) < 0.5 ? -step : step;
    }
  }
  return space.Snap(std::move(point));
}

}  // namespace

Suggestion SuggestByPbt(const Space& space, History history) {
  const pb::Search& search = space.search();
  const auto size = static_cast<size_t>(jobspec::AlgorithmSetting(search, "population"));
  const size_t generation = history.size() / size;
  Suggestion next{.point = space.Snap(space.Sobol(history.size())),
                  .lineage = {.rung = static_cast<uint32_t>(generation)}};
  // If a whole generation has failed, the one before it takes its place.
  for (size_t earlier = generation; earlier-- > 0 && next.lineage.parent == 0;) {
    const History parents = history.subspan(earlier * size, size);
    std::vector<const Observation*> ranked = Ranked(parents);
    std::erase_if(ranked, [](const Observation* trial) { return trial->fate != Observation::Fate::kScored; });
    if (ranked.empty()) continue;
    const auto cut = static_cast<size_t>(
        std::ceil(jobspec::AlgorithmSetting(search, "truncation") * static_cast<double>(size)));
    const Observation* parent = &parents[history.size() % size];
    const auto place = static_cast<size_t>(std::ranges::find(ranked, parent) - ranked.begin());
    next.point = parent->point;
    if (place >= std::min(ranked.size(), size - cut)) {
      Random random = RandomFor(search, 't', history.size());
      parent = ranked[random() % std::clamp<size_t>(cut, 1, ranked.size())];
      next.point = Mutate(space, parent->point, random);
    }
    next.lineage.parent = static_cast<uint32_t>(parent - history.data() + 1);
  }
  next.values = space.ValuesAt(next.point);
  const auto resource = std::ranges::find(search.parameters(), jobspec::AlgorithmWord(search, "resource"),
                                          &pb::Parameter::name);
  if (resource != search.parameters().end())
    next.values[resource - search.parameters().begin()] = jobspec::ValueAt(*resource, generation);
  return next;
}

}  // namespace muster::tuning
