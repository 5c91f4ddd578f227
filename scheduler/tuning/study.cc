#include "scheduler/tuning/study.h"

#include <algorithm>
#include <span>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/search/methods.h"
#include "jobspec/search/validation.h"
#include "scheduler/tuning/stopping.h"

namespace muster::tuning {
namespace {

using pb::ExperimentState;
using pb::TrialState;

double LossOf(const pb::Search& search, const pb::TrialRecord& trial) {
  if (!trial.has_score()) return HUGE_VAL;
  return search.maximize() ? -trial.score() : trial.score();
}

bool CountsAsFailure(const pb::TrialRecord& trial) {
  return trial.state() == TrialState::FAILED || trial.state() == TrialState::METRIC_MISSING;
}

// Returns the objective, or null.
const pb::Metric* TakeMetrics(const pb::Search& search, const pb::MetricList& metrics,
                              pb::TrialRecord& trial) {
  *trial.mutable_metrics() = metrics.metrics();
  for (pb::Metric& metric : *trial.mutable_metrics()) metric.clear_points();
  trial.clear_score();
  const auto objective = std::ranges::find(metrics.metrics(), search.objective(), &pb::Metric::name);
  if (objective == metrics.metrics().end()) return nullptr;
  const bool takes_max = search.score() == "max" || (search.score() == "best" && search.maximize());
  if (search.score() == "latest" ? objective->has_latest() : objective->has_max())
    trial.set_score(search.score() == "latest" ? objective->latest()
                    : takes_max                ? objective->max()
                                               : objective->min());
  return &*objective;
}

std::string WhyNoScore(const pb::Search& search, const pb::TrialRecord& trial) {
  constexpr size_t kMostNamed = 20;
  std::vector<std::string> names;
  for (const pb::Metric& metric : trial.metrics()) {
    if (metric.name() == search.objective())
      return Format("{} was {}", metric.name(),
                    metric.has_max() ? "NaN or infinite at the end" : "always NaN or infinite");
    names.push_back(metric.name());
  }
  const std::string missing = "it never reported " + search.objective();
  if (names.empty())
    return Format("{}, or any other metric; print a line like {}=0.5", missing, search.objective());
  const std::string rest = names.size() > kMostNamed ? Format(" and {} more", names.size() - kMostNamed) : "";
  names.resize(std::min(names.size(), kMostNamed));
  return missing + ", only " + Join(names, ", ") + rest;
}

void SetOutcome(const pb::Search& search, const pb::JobRecord* job, pb::TrialRecord& trial) {
  const auto set = [&](TrialState::Value state, const std::string& message) {
    trial.set_state(state);
    trial.set_message(message);
    if (state != TrialState::SUCCEEDED && state != TrialState::EARLY_STOPPED) trial.clear_score();
  };
  if (job == nullptr) return set(TrialState::CANCELLED, "its job was removed");
  if (job->state() == pb::JobState::FAILED) return set(TrialState::FAILED, job->message());
  if (job->state() == pb::JobState::CANCELLED)
    return trial.stopping_early() ? set(TrialState::EARLY_STOPPED, trial.message())
                                  : set(TrialState::CANCELLED, job->message());
  trial.has_score() ? set(TrialState::SUCCEEDED, "")
                    : set(TrialState::METRIC_MISSING, WhyNoScore(search, trial));
}

void CountEnd(TrialState::Value state, pb::TrialCounts& counts) {
  counts.set_unfinished(counts.unfinished() - 1);
  if (state == TrialState::SUCCEEDED) counts.set_succeeded(counts.succeeded() + 1);
  if (state == TrialState::EARLY_STOPPED) counts.set_early_stopped(counts.early_stopped() + 1);
  if (state == TrialState::FAILED) counts.set_failed(counts.failed() + 1);
  if (state == TrialState::METRIC_MISSING) counts.set_metric_missing(counts.metric_missing() + 1);
  if (state == TrialState::CANCELLED) counts.set_cancelled(counts.cancelled() + 1);
}

std::vector<uint64_t> TakeLast(std::vector<uint64_t>& ids, size_t most) {
  const auto taken = std::span(ids).last(std::min(most, ids.size()));
  std::vector<uint64_t> copy(taken.begin(), taken.end());
  ids.resize(ids.size() - copy.size());
  return copy;
}

}  // namespace

bool HasEnded(const pb::ExperimentRecord& experiment) { return experiment.has_ended_at(); }

bool RanksAbove(const pb::Search& search, const pb::TrialRecord& one, const pb::TrialRecord& other) {
  const auto key = [&](const pb::TrialRecord& trial) {
    return std::tuple(LossOf(search, trial), trial.state() != TrialState::RUNNING, trial.number());
  };
  return key(one) < key(other);
}

Study::Study(pb::ExperimentRecord record, std::vector<pb::TrialRecord> trials)
    : record_(std::move(record)), trials_(std::move(trials)) {
  // The scheduler may have stopped halfway through these.
  if (record_.remove_requested()) {
    Remove();
  } else if (record_.cancels_trials()) {
    CancelUnfinished();
  }
}

bool Study::WantsTrial() const {
  // A generation of pbt is chosen from the whole of the one before.
  if (jobspec::AlgorithmOf(search()) == jobspec::Algorithm::kPbt && record_.counts().unfinished() > 0 &&
      trials_.size() % static_cast<size_t>(jobspec::AlgorithmSetting(search(), "population")) == 0)
    return false;
  return record_.state() == ExperimentState::RUNNING && trials_.size() < search().max_trials() &&
         record_.counts().unfinished() < search().parallel();
}

std::vector<Observation> Study::Observations() const {
  using Fate = Observation::Fate;
  std::vector<Observation> history;
  history.reserve(trials_.size());
  for (const pb::TrialRecord& trial : trials_) {
    Fate fate = trial.has_score() ? Fate::kScored : Fate::kFailed;
    if (trial.state() == TrialState::RUNNING) fate = Fate::kInFlight;
    if (trial.state() == TrialState::CANCELLED) fate = Fate::kCancelled;
    history.push_back({{trial.point().begin(), trial.point().end()},
                       fate,
                       fate == Fate::kScored ? LossOf(search(), trial) : HUGE_VAL,
                       trial.finish_order(),
                       {trial.bracket(), trial.rung(), trial.parent()}});
  }
  return history;
}

void Study::Begin(const Suggestion& suggestion, uint64_t job, int64_t now_micros) {
  pb::TrialRecord& trial = trials_.emplace_back();
  trial.set_experiment(record_.id());
  trial.set_number(static_cast<uint32_t>(trials_.size()));
  trial.set_job(job);
  trial.mutable_values()->Assign(suggestion.values.begin(), suggestion.values.end());
  trial.mutable_point()->Assign(suggestion.point.begin(), suggestion.point.end());
  trial.set_state(TrialState::RUNNING);
  trial.set_bracket(suggestion.lineage.bracket);
  trial.set_rung(suggestion.lineage.rung);
  trial.set_parent(suggestion.lineage.parent);
  *trial.mutable_submitted_at() = ToTimestamp(now_micros);
  record_.mutable_counts()->set_total(trial.number());
  record_.mutable_counts()->set_unfinished(record_.counts().unfinished() + 1);
  record_.clear_message();
  changed_ = true;
  changed_trials_.insert(trial.number());
}

void Study::Observe(uint32_t number, const pb::MetricList& metrics) {
  pb::TrialRecord& trial = trials_.at(number - 1);
  if (trial.state() != TrialState::RUNNING) return;
  const pb::Metric* objective = TakeMetrics(search(), metrics, trial);
  if (objective == nullptr || trial.stopping_early() || !AddMilestones(search(), *objective, trial)) return;
  changed_trials_.insert(number);
  trial.set_message(ReasonToStop(search(), trial, trials_));
  trial.set_stopping_early(!trial.message().empty());
  if (trial.stopping_early()) jobs_to_cancel_.push_back(trial.job());
}

void Study::Conclude(uint32_t number, const pb::JobRecord* job, const Result<pb::MetricList>& metrics,
                     int64_t now_micros) {
  pb::TrialRecord& trial = trials_.at(number - 1);
  if (trial.state() != TrialState::RUNNING) return;
  const pb::Metric* objective = metrics.ok() ? TakeMetrics(search(), *metrics, trial) : nullptr;
  if (objective != nullptr) AddMilestones(search(), *objective, trial);
  if (!metrics.ok()) trial.clear_score();
  SetOutcome(search(), job, trial);
  if (!metrics.ok() && trial.state() == TrialState::METRIC_MISSING)
    trial.set_message(Printable(metrics.error().message));
  if (job != nullptr && job->has_started_at()) *trial.mutable_started_at() = job->started_at();
  *trial.mutable_ended_at() = job != nullptr ? job->ended_at() : ToTimestamp(now_micros);
  CountEnd(trial.state(), *record_.mutable_counts());
  trial.set_finish_order(record_.counts().total() - record_.counts().unfinished());
  if (trial.has_score() && (best() == nullptr || RanksAbove(search(), trial, *best())))
    record_.set_best_trial(number);
  changed_ = true;
  changed_trials_.insert(number);
  CheckEndConditions();
}

const pb::TrialRecord* Study::best() const {
  return record_.best_trial() == 0 ? nullptr : &trials_.at(record_.best_trial() - 1);
}

bool Study::HasReachedGoal() const {
  return search().has_goal() && best() != nullptr &&
         (search().maximize() ? best()->score() >= search().goal() : best()->score() <= search().goal());
}

bool Study::HasFailedTooOften(const pb::Search& budgets) const {
  const uint32_t failures = record_.counts().failed() + record_.counts().metric_missing();
  return budgets.has_max_failed() && failures > 0 && failures >= budgets.max_failed();
}

std::string Study::LastFailure() const {
  const auto last = std::find_if(trials_.rbegin(), trials_.rend(), CountsAsFailure);
  return last == trials_.rend()
             ? ""
             : Format("; trial {} (job {}): {}", last->number(), last->job(), last->message());
}

// In Katib's order.
void Study::CheckEndConditions() {
  if (record_.state() != ExperimentState::RUNNING) return;
  const pb::TrialCounts& counts = record_.counts();
  if (HasReachedGoal()) {
    WindDown(ExperimentState::SUCCEEDED, Format("trial {} reached the goal", record_.best_trial()));
    CancelUnfinished();
  } else if (HasFailedTooOften(search())) {
    WindDown(ExperimentState::FAILED,
             Count(counts.failed() + counts.metric_missing(), "trial") + " failed" + LastFailure());
    CancelUnfinished();
  } else if (counts.total() >= search().max_trials() && counts.unfinished() == 0) {
    WindDown(
        best() != nullptr || search().katib_rules() ? ExperimentState::SUCCEEDED : ExperimentState::FAILED,
        best() != nullptr ? Count(counts.total(), "trial") + " ran" : "no trial has a score" + LastFailure());
  }
}

void Study::WindDown(ExperimentState::Value outcome, std::string message) {
  if (record_.state() != ExperimentState::RUNNING) return;
  record_.set_state(ExperimentState::STOPPING);
  record_.set_outcome(outcome);
  record_.set_message(std::move(message));
  changed_ = true;
}

void Study::CancelUnfinished() {
  if (record_.state() != ExperimentState::STOPPING) return;
  record_.set_cancels_trials(true);
  changed_ = true;
  for (const pb::TrialRecord& trial : trials_) {
    if (trial.state() == TrialState::RUNNING) jobs_to_cancel_.push_back(trial.job());
  }
}

void Study::Remove() {
  WindDown(ExperimentState::STOPPED, "it is being removed");
  record_.set_remove_requested(true);
  jobs_to_remove_.resize(trials_.size());
  std::ranges::transform(trials_, jobs_to_remove_.begin(), &pb::TrialRecord::job);
  changed_ = true;
}

Status Study::Update(pb::Search search) {
  const auto refuse = [&](const std::string& why, std::string hint = "") {
    return Error{ErrorCode::kConflict, Format("experiment {} {}", record_.id(), why), std::move(hint)};
  };
  if (search.max_trials() == 0 || search.parallel() == 0)
    return Invalid("max_trials and parallel are at least 1");
  MUSTER_TRY(jobspec::CompleteSearch(search));
  const bool goes_on = record_.state() != ExperimentState::RUNNING;
  if (record_.remove_requested()) return refuse("is being removed");
  if (HasReachedGoal()) return refuse("has reached its goal", "submit a new one, with a harder goal");
  if (search.max_trials() < trials_.size() + (goes_on ? 1 : 0))
    return refuse("has had " + Count(trials_.size(), "trial"), "raise max_trials above that");
  if (goes_on && HasFailedTooOften(search))
    return refuse("has had all the failures that it may", "raise max_failed");
  *record_.mutable_spec()->mutable_tune() = std::move(search);
  record_.set_state(ExperimentState::RUNNING);
  record_.clear_outcome();
  record_.clear_cancels_trials();
  record_.clear_message();
  record_.clear_ended_at();
  changed_ = true;
  CheckEndConditions();
  return {};
}

void Study::SetMessage(const std::string& message) {
  changed_ |= message != record_.message();
  record_.set_message(message);
}

Study::Effects Study::TakeEffects(int64_t now_micros, size_t most_jobs) {
  if (record_.state() == ExperimentState::STOPPING && record_.counts().unfinished() == 0) {
    record_.clear_cancels_trials();
    record_.set_state(record_.outcome());
    *record_.mutable_ended_at() = ToTimestamp(now_micros);
  }
  // The newest go first, so that none that waits starts in the place of one that ran.
  Effects effects{.jobs_to_cancel = TakeLast(jobs_to_cancel_, most_jobs),
                  .jobs_to_remove = TakeLast(jobs_to_remove_, most_jobs)};
  changed_ |= !effects.jobs_to_remove.empty();
  for (const uint32_t number : std::exchange(changed_trials_, {}))
    *effects.records.emplace_back().mutable_trial() = trials_[number - 1];
  if (!std::exchange(changed_, false)) return effects;
  pb::Record& change = effects.records.emplace_back();
  *(HasEnded(record_) && record_.remove_requested() && jobs_to_remove_.empty()
        ? change.mutable_experiment_removed()
        : change.mutable_experiment()) = record_;
  return effects;
}

}  // namespace muster::tuning
