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

// After `step`, or the first with 0. UINT64_MAX if there is none.
uint64_t NextMilestone(const pb::Search& search, uint64_t step) {
  const Stopping rule = jobspec::StoppingOf(search);
  if (rule == Stopping::kNone || (rule == Stopping::kKatibMedian && step > 0)) return UINT64_MAX;
  const auto setting = [&](const char* name) { return static_cast<uint64_t>(StoppingSetting(search, name)); };
  const uint64_t next = step == 0                   ? setting("min_steps")
                        : rule == Stopping::kMedian ? step + 1 + step / 8
                                                    : step * setting("factor");
  return setting("max_steps") > 0 && next >= setting("max_steps") ? UINT64_MAX : next;
}

Milestone MilestoneAt(const pb::Search& search, const pb::Metric& objective, uint64_t step) {
  const double sign = search.maximize() ? -1 : 1;
  double best = HUGE_VAL;
  double latest = HUGE_VAL;
  double sum = 0;
  double count = 0;
  for (const pb::Metric::Point& point : objective.points()) {
    if (point.step() > step) break;
    latest = point.has_value() ? sign * point.value() : HUGE_VAL;
    best = std::min(best, latest);
    sum += point.has_value() ? latest : 0;
    count += point.has_value() ? 1 : 0;
  }
  const bool best_counts = search.score() == "best" || search.score() == (search.maximize() ? "max" : "min");
  Milestone milestone;
  milestone.set_step(step);
  // One that has diverged will not do better than it did.
  milestone.set_loss(best_counts && std::isfinite(latest) ? best : latest);
  milestone.set_mean_loss(count > 0 && std::isfinite(sum) ? sum / count : HUGE_VAL);
  return milestone;
}

// Under hyperband, a trial of bracket N is let off the first N milestones, and meets only trials of its own
// bracket.
int BracketOf(const pb::Search& search, const pb::TrialRecord& trial) {
  return static_cast<int>(trial.number() - 1) %
         std::max(static_cast<int>(StoppingSetting(search, "brackets")), 1);
}

}  // namespace

bool AddMilestones(const pb::Search& search, const pb::Metric& objective, pb::TrialRecord& trial) {
  const int before = trial.milestones_size();
  for (uint64_t step = before == 0 ? 0 : trial.milestones(before - 1).step();
       (step = NextMilestone(search, step)) <= objective.count();)
    *trial.add_milestones() = MilestoneAt(search, objective, step);
  return trial.milestones_size() > before;
}

std::string ReasonToStop(const pb::Search& search, const pb::TrialRecord& trial,
                         std::span<const pb::TrialRecord> trials) {
  const Stopping rule = jobspec::StoppingOf(search);
  const int index = trial.milestones_size() - 1;
  const int bracket = BracketOf(search, trial);
  if (index < bracket) return "";
  const Milestone& own = trial.milestones(index);
  const bool by_median = rule == Stopping::kMedian || rule == Stopping::kKatibMedian;
  std::vector<double> rivals;
  for (const pb::TrialRecord& other : trials) {
    if (&other == &trial || other.milestones_size() <= index) continue;
    if (rule == Stopping::kKatibMedian && other.state() != pb::TrialState::SUCCEEDED) continue;
    if (rule == Stopping::kHyperband && BracketOf(search, other) != bracket) continue;
    rivals.push_back(by_median ? other.milestones(index).mean_loss() : other.milestones(index).loss());
  }
  if (static_cast<double>(rivals.size()) < StoppingSetting(search, "min_trials")) return "";
  const std::string when = Format("at step {}, {}", own.step(), search.objective());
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
