#include "scheduler/tuning/stopping.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/format.h"
#include "jobspec/search/methods.h"

namespace muster::tuning {
namespace {

using jobspec::Stopping;
using jobspec::StoppingSetting;
using Milestone = pb::TrialRecord::Milestone;

// After `step` reports, or the first with 0. UINT64_MAX if there is none.
uint64_t NextRung(const pb::Search& search, uint64_t step) {
  const Stopping rule = jobspec::StoppingOf(search);
  if (rule == Stopping::kNone || (rule == Stopping::kKatibMedian && step > 0)) return UINT64_MAX;
  const auto setting = [&](const char* name) { return static_cast<uint64_t>(StoppingSetting(search, name)); };
  const uint64_t next = step == 0                   ? setting("min_steps")
                        : rule == Stopping::kMedian ? step + 1 + step / 8
                                                    : step * setting("factor");
  return setting("max_steps") > 0 && next >= setting("max_steps") ? UINT64_MAX : next;
}

std::vector<uint64_t> RungsUpTo(const pb::Search& search, uint64_t reports) {
  std::vector<uint64_t> rungs;
  for (uint64_t rung = 0; (rung = NextRung(search, rung)) <= reports;) rungs.push_back(rung);
  return rungs;
}

// How many of the objective's reports can be compared with other trials'. A bar's value may still change, and
// without steps of its own, nobody knows from where a trial went on after a restart.
uint64_t ComparableReports(const pb::Metric& objective) {
  for (const pb::Metric::Point& point : objective.points()) {
    if (objective.axis() == "report" && point.attempt() != objective.points(0).attempt())
      return point.report() - 1;
  }
  return objective.count() - (objective.live() ? 1 : 0);
}

Milestone MilestoneAt(const pb::Search& search, const pb::Metric& objective, uint64_t reports) {
  Milestone milestone;
  const double sign = search.maximize() ? -1 : 1;
  double best = HUGE_VAL;
  double latest = HUGE_VAL;
  double sum = 0;
  double count = 0;
  for (const pb::Metric::Point& point : objective.points()) {
    if (point.report() > reports) break;
    if (objective.axis() != "report") milestone.set_step(point.step());
    if (point.has_epoch()) milestone.set_epoch(point.epoch());
    latest = point.has_value() ? sign * point.value() : HUGE_VAL;
    best = std::min(best, latest);
    sum += point.has_value() ? latest : 0;
    count += point.has_value() ? 1 : 0;
  }
  const bool best_counts = search.score() == "best" || search.score() == (search.maximize() ? "max" : "min");
  milestone.set_reports(reports);
  // One that has diverged will not do better than it did.
  milestone.set_loss(best_counts && std::isfinite(latest) ? best : latest);
  milestone.set_mean_loss(count > 0 && std::isfinite(sum) ? sum / count : HUGE_VAL);
  return milestone;
}

double StepOf(const Milestone& milestone) {
  return milestone.has_step() ? milestone.step() : static_cast<double>(milestone.reports());
}

// Epochs are the fairer measure, since the batch size changes how many steps they have.
bool EpochsRise(const pb::TrialRecord& trial) {
  const auto& all = trial.milestones();
  return std::ranges::all_of(all, &Milestone::has_epoch) &&
         std::ranges::adjacent_find(all, std::greater_equal(), &Milestone::epoch) == all.end();
}

// Where `rival` stood at the position of `own`. Null if it has not come so far, or had not reported by then.
const Milestone* Counterpart(const pb::TrialRecord& rival, const Milestone& own, bool by_epoch) {
  const auto position = [&](const Milestone& milestone) {
    return by_epoch ? milestone.epoch() : StepOf(milestone);
  };
  const Milestone* found = nullptr;
  for (const Milestone& milestone : rival.milestones()) {
    if (position(milestone) > position(own)) return found;
    found = &milestone;
    // Of several reports at one position, the same in number compare.
    if (position(milestone) == position(own) && milestone.reports() >= own.reports()) return found;
  }
  return found != nullptr && position(*found) == position(own) ? found : nullptr;
}

// Under hyperband, a trial of bracket N is let off the first N rungs, and meets only trials of its own
// bracket.
int BracketOf(const pb::Search& search, const pb::TrialRecord& trial) {
  return static_cast<int>(trial.number() - 1) %
         std::max(static_cast<int>(StoppingSetting(search, "brackets")), 1);
}

}  // namespace

bool AddMilestones(const pb::Search& search, const pb::Metric& objective, pb::TrialRecord& trial) {
  if (jobspec::StoppingOf(search) == Stopping::kNone) return false;
  const uint64_t count = ComparableReports(objective);
  auto& milestones = *trial.mutable_milestones();
  // A restart has replaced these.
  while (!milestones.empty() && milestones.rbegin()->reports() > objective.count()) milestones.RemoveLast();
  const uint64_t before = milestones.empty() ? 0 : milestones.rbegin()->reports();
  const std::vector<uint64_t> rungs = RungsUpTo(search, count);
  for (uint64_t reports = before;;) {
    const auto rung = std::ranges::upper_bound(rungs, reports);
    reports = std::min(reports + 1 + reports / 8, rung == rungs.end() ? UINT64_MAX : *rung);
    if (reports > count) return !rungs.empty() && rungs.back() > before;
    *milestones.Add() = MilestoneAt(search, objective, reports);
  }
}

std::string ReasonToStop(const pb::Search& search, const pb::TrialRecord& trial,
                         std::span<const pb::TrialRecord> trials) {
  const Stopping rule = jobspec::StoppingOf(search);
  const std::vector<uint64_t> rungs = RungsUpTo(search, trial.milestones().rbegin()->reports());
  const int bracket = BracketOf(search, trial);
  if (std::ssize(rungs) <= bracket) return "";
  const Milestone& own = *std::ranges::lower_bound(trial.milestones(), rungs.back(), {}, &Milestone::reports);
  const bool has_epochs = EpochsRise(trial);
  const bool by_median = rule == Stopping::kMedian || rule == Stopping::kKatibMedian;
  std::vector<double> rivals;
  for (const pb::TrialRecord& other : trials) {
    const Milestone* theirs = Counterpart(other, own, has_epochs && EpochsRise(other));
    if (&other == &trial || theirs == nullptr) continue;
    if (rule == Stopping::kKatibMedian && other.state() != pb::TrialState::SUCCEEDED) continue;
    if (rule == Stopping::kHyperband && BracketOf(search, other) != bracket) continue;
    rivals.push_back(by_median ? theirs->mean_loss() : theirs->loss());
  }
  if (static_cast<double>(rivals.size()) < StoppingSetting(search, "min_trials")) return "";
  const std::string when = Format("at {} {}, {}", has_epochs ? "epoch" : "step",
                                  has_epochs ? own.epoch() : StepOf(own), search.objective());
  if (std::isinf(own.loss())) return when + " was not finite";
  std::ranges::sort(rivals);
  const size_t count = rivals.size();
  if (by_median) {
    const double bar = rule == Stopping::kMedian
                           ? std::midpoint(rivals[(count - 1) / 2], rivals[count / 2])
                           : std::reduce(rivals.begin(), rivals.end()) / static_cast<double>(count);
    return own.loss() > bar
               ? Format("{} was worse than the others' {:.6g}", when, search.maximize() ? -bar : bar)
               : "";
  }
  const auto better = static_cast<size_t>(std::ranges::lower_bound(rivals, own.loss()) - rivals.begin());
  const size_t places =
      std::max<size_t>((count + 1) / static_cast<size_t>(StoppingSetting(search, "factor")), 1);
  return better >= places ? Format("{} was number {} of {}", when, better + 1, count + 1) : "";
}

}  // namespace muster::tuning
