#include "scheduler/views/experiment_views.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/search/parameters.h"

namespace muster::scheduler {
namespace {

// Else 007 and 1.10 would come back as other values than they are.
bool ReadsBackAsNumber(const std::string& text) {
  const auto number = ParseNumber(text);
  const size_t sign = text.starts_with('-') ? 1 : 0;
  if (!number.ok() || Trim(text) != text || text.starts_with('+') || std::abs(*number) > 1e15) return false;
  const bool is_padded = text.size() > sign + 1 && text[sign] == '0' && text[sign + 1] != '.';
  const bool trails = text.find('.') != std::string::npos && text.ends_with('0') && !text.ends_with(".0") &&
                      text.find_first_of("eE") == std::string::npos;
  return !is_padded && !trails;
}

google::protobuf::Value TypedValue(const pb::Parameter& parameter, const std::string& text) {
  google::protobuf::Value value;
  if (jobspec::IsNumeric(parameter) || ReadsBackAsNumber(text)) {
    value.set_number_value(*ParseNumber(text));
  } else if (Lower(text) == "true" || Lower(text) == "false") {
    value.set_bool_value(Lower(text) == "true");
  } else {
    value.set_string_value(text);
  }
  return value;
}

}  // namespace

Result<std::vector<pb::TrialRecord>> CurrentTrials(const store::Store& store, const tuning::Study* study,
                                                   uint64_t id, uint64_t after, size_t limit) {
  MUSTER_ASSIGN(std::vector<pb::TrialRecord> trials, store.Trials(id, after, limit));
  for (pb::TrialRecord& trial : trials) {
    if (study == nullptr || trial.state() != pb::TrialState::RUNNING) continue;
    const pb::TrialRecord& live = study->trials().at(trial.number() - 1);
    *trial.mutable_metrics() = live.metrics();
    live.has_score() ? trial.set_score(live.score()) : trial.clear_score();
  }
  return trials;
}

pb::Trial TrialView(const Committed& committed, const pb::Search& search, const pb::TrialRecord& trial) {
  pb::Trial view;
  view.set_trial(trial.number());
  view.set_job(std::to_string(trial.job()));
  if (trial.parent() != 0) view.set_parent(trial.parent());
  view.set_state(trial.state());
  view.set_message(trial.message().empty() && trial.parent() != 0
                       ? Format("trial {} with more resource", trial.parent())
                       : trial.message());
  for (int i = 0; i < trial.values_size(); ++i) {
    (*view.mutable_values())[search.parameters(i).name()] = trial.values(i);
    (*view.mutable_parameters())[search.parameters(i).name()] =
        TypedValue(search.parameters(i), trial.values(i));
  }
  *view.mutable_reports() = trial.metrics();
  for (const pb::Metric& metric : trial.metrics()) {
    if (metric.has_latest() && metric.name() != search.objective())
      (*view.mutable_metrics())[metric.name()] = metric.latest();
  }
  if (trial.has_score()) view.set_score((*view.mutable_metrics())[search.objective()] = trial.score());
  *view.mutable_submitted_at() = trial.submitted_at();
  if (trial.has_started_at()) *view.mutable_started_at() = trial.started_at();
  if (trial.has_ended_at()) *view.mutable_ended_at() = trial.ended_at();
  const auto job = committed.state.jobs.find(trial.job());
  if (trial.has_ended_at() || job == committed.state.jobs.end()) return view;
  if (job->second.has_started_at()) *view.mutable_started_at() = job->second.started_at();
  if (job->second.state() == pb::JobState::PENDING) {
    view.set_state(pb::TrialState::PENDING);
    view.set_message(job->second.message());
  }
  return view;
}

Result<pb::Experiment> ExperimentView(const Committed& committed, const pb::ExperimentRecord& record,
                                      bool is_own) {
  const pb::Search& search = record.spec().tune();
  pb::Experiment view;
  view.set_id(std::to_string(record.id()));
  view.set_name(record.spec().name());
  view.set_user(record.user());
  view.set_project(record.spec().project());
  view.set_state(record.state());
  view.set_algorithm(search.algorithm());
  view.set_max_trials(search.max_trials());
  view.set_parallel(search.parallel());
  *view.mutable_counts() = record.counts();
  *view.mutable_submitted_at() = record.submitted_at();
  if (record.has_ended_at()) *view.mutable_ended_at() = record.ended_at();
  if (!is_own) return view;
  view.set_message(record.message());
  *view.mutable_parameters() = search.parameters();
  *view.mutable_spec() = record.spec();
  if (record.best_trial() == 0) return view;
  MUSTER_ASSIGN(const pb::TrialRecord best, committed.store.Trial(record.id(), record.best_trial()));
  *view.mutable_best() = TrialView(committed, search, best);
  return view;
}

}  // namespace muster::scheduler
