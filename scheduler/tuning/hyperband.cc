// Hyperband without its pauses: a trial is repeated with more resource as soon as it is among the best of its
// rung, and until one is, new trials start.
#include <algorithm>
#include <map>
#include <set>

#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"
#include "scheduler/tuning/algorithms.h"

namespace muster::tuning {
namespace {

std::optional<Lineage> FindPromotion(History history, uint32_t top_rung, size_t factor) {
  std::set<uint32_t> promoted;
  for (const Observation& trial : history) {
    if (trial.fate != Observation::Fate::kCancelled) promoted.insert(trial.lineage.parent);
  }
  // The highest rung first.
  std::map<std::pair<uint32_t, uint32_t>, std::vector<const Observation*>, std::greater<>> rungs;
  for (const Observation* trial : Ranked(history)) {
    if (trial->lineage.rung < top_rung) rungs[{trial->lineage.rung, trial->lineage.bracket}].push_back(trial);
  }
  for (const auto& [rung, trials] : rungs) {
    for (const Observation* trial : std::span(trials).first(trials.size() / factor)) {
      const auto number = static_cast<uint32_t>(trial - history.data() + 1);
      if (trial->fate == Observation::Fate::kScored && !promoted.contains(number))
        return Lineage{rung.second, rung.first + 1, number};
    }
  }
  return std::nullopt;
}

// Bracket N starts at rung N. Each gets about as much resource in all.
uint32_t ChooseBracket(History history, uint32_t top_rung, double factor) {
  std::vector<double> fill(top_rung + 1, 0.5);
  for (const Observation& trial : history) fill[trial.lineage.bracket] += trial.lineage.parent == 0 ? 1 : 0;
  for (uint32_t bracket = 0; bracket <= top_rung; ++bracket) {
    const double cuts = top_rung - bracket;
    fill[bracket] *= (cuts + 1) / std::pow(factor, cuts);
  }
  return static_cast<uint32_t>(std::ranges::min_element(fill) - fill.begin());
}

}  // namespace

Suggestion SuggestByHyperband(const Space& space, History history) {
  constexpr double kMostCuts = 9;
  const pb::Search& search = space.search();
  const auto resource = std::ranges::find(search.parameters(), jobspec::AlgorithmWord(search, "resource"),
                                          &pb::Parameter::name);
  const double factor = jobspec::AlgorithmSetting(search, "factor");
  const auto top_rung = static_cast<uint32_t>(
      std::min(std::log(resource->max() / resource->min()) / std::log(factor) + 1e-9, kMostCuts));
  Suggestion next;
  if (const std::optional<Lineage> promotion =
          FindPromotion(history, top_rung, static_cast<size_t>(factor))) {
    next = {.point = history[promotion->parent - 1].point, .lineage = *promotion};
  } else {
    const uint32_t bracket = ChooseBracket(history, top_rung, factor);
    Random random = RandomFor(search, 't', history.size());
    next = {.point = space.Draw(random), .lineage = {bracket, bracket}};
  }
  next.values = space.ValuesAt(next.point);
  const double amount =
      std::max(resource->max() / std::pow(factor, top_rung - next.lineage.rung), resource->min());
  next.values[resource - search.parameters().begin()] =
      resource->has_step()
          ? jobspec::ValueAt(*resource,
                             static_cast<uint64_t>((amount - resource->min()) / resource->step() + 1e-9))
          : jobspec::FormatValue(*resource, amount);
  return next;
}

}  // namespace muster::tuning
