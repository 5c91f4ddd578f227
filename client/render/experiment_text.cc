#include "client/render/experiment_text.h"

#include <algorithm>
#include <map>
#include <set>

#include "client/render/job_text.h"
#include "client/render/metric_text.h"
#include "client/term/csv.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/search/parameters.h"

namespace muster::cli {
namespace {

constexpr size_t kCellWidth = 32;

std::string CountsText(const pb::Experiment& experiment) {
  const pb::TrialCounts& counts = experiment.counts();
  std::string text = Format("{} of {}", counts.total(), experiment.max_trials());
  const char* separator = ": ";
  for (const auto& [count, word] : {std::pair(counts.unfinished(), "unfinished"),
                                    {counts.succeeded(), "succeeded"},
                                    {counts.early_stopped(), "stopped early"},
                                    {counts.failed(), "failed"},
                                    {counts.metric_missing(), "without the metric"},
                                    {counts.cancelled(), "cancelled"}}) {
    if (count > 0) text += Format("{}{} {}", std::exchange(separator, ", "), count, word);
  }
  return text;
}

std::string MethodText(const std::string& name,
                       const google::protobuf::Map<std::string, std::string>& settings) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : std::map(settings.begin(), settings.end()))
    parts.push_back(key + " " + value);
  return parts.empty() ? name : Format("{} ({})", name, Join(parts, ", "));
}

std::string TrialTime(const pb::Trial& trial) {
  if (!trial.has_started_at()) return "-";
  const int64_t end = trial.has_ended_at() ? ToMicros(trial.ended_at()) : WallMicros();
  return FormatDuration(Millis(std::max<int64_t>(end - ToMicros(trial.started_at()), 0) / 1000));
}

uint64_t StepsOf(const pb::Search& search, const pb::Trial& trial) {
  const auto objective = std::ranges::find(trial.reports(), search.objective(), &pb::Metric::name);
  return objective == trial.reports().end() ? 0 : objective->count();
}

// The objective, and those that were asked for.
std::vector<std::string> ShownMetrics(const pb::Search& search) {
  std::vector<std::string> names = {search.objective()};
  for (const std::string& name : search.metrics()) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::string TrialsText(const pb::Experiment& experiment) {
  const pb::Search& search = experiment.spec().tune();
  const std::vector<std::string> metrics = ShownMetrics(search);
  std::vector<std::string> headings = {"TRIAL", "JOB", "STATE", "TIME", "STEPS"};
  for (const std::string& name : metrics) headings.push_back(Shorten(name, kCellWidth));
  for (const pb::Parameter& parameter : search.parameters()) {
    if (parameter.type() != "constant") headings.push_back(parameter.name());
  }
  Table table(headings);
  for (const pb::Trial& trial : experiment.trials()) {
    std::vector<Table::Cell> row = {std::to_string(trial.trial()), trial.job(),
                                    StateCell(pb::TrialState::Value_Name(trial.state())), TrialTime(trial),
                                    std::to_string(StepsOf(search, trial))};
    for (const std::string& name : metrics)
      row.emplace_back(trial.metrics().contains(name) ? ShortNumber(trial.metrics().at(name)) : "-");
    for (const pb::Parameter& parameter : search.parameters()) {
      if (parameter.type() == "constant") continue;
      row.emplace_back(jobspec::IsNumeric(parameter)
                           ? ShortNumber(trial.parameters().at(parameter.name()).number_value())
                           : Shorten(trial.values().at(parameter.name()), kCellWidth));
    }
    row.emplace_back(trial.message(), Style::kDim);
    table.Add(std::move(row));
  }
  const int64_t hidden = int64_t{experiment.counts().total()} - experiment.trials_size();
  return table.Text() + (hidden > 0 ? Format("and {} more\n", hidden) : "");
}

}  // namespace

std::string ExperimentsText(const pb::ListExperimentsResponse& listing) {
  Table table({"ID", "NAME", "USER", "STATE", "ALGORITHM", "TRIALS", "BEST"});
  for (const pb::Experiment& each : listing.experiments()) {
    table.Add(
        {each.id(), Shorten(each.name(), kCellWidth), each.user(),
         StateCell(pb::ExperimentState::Value_Name(each.state())), each.algorithm(),
         Format("{}/{}", each.counts().total() - each.counts().unfinished(), each.max_trials()),
         each.has_best() ? each.spec().tune().objective() + "=" + ShortNumber(each.best().score()) : ""});
  }
  return table.Text();
}

std::string DescribeSearch(const pb::Search& search) {
  std::string text = Format("{} of {}, {} at a time, to {} {}", Count(search.max_trials(), "trial"),
                            MethodText(search.algorithm(), search.algorithm_settings()), search.parallel(),
                            search.maximize() ? "maximize" : "minimize", search.objective());
  if (!search.score().empty() && search.score() != "best")
    text += Format(" (each trial's {})", search.score());
  if (search.has_goal()) text += Format(", until {}", search.goal());
  if (!search.early_stopping().empty() && search.early_stopping() != "none")
    text += ", stopping early by " + MethodText(search.early_stopping(), search.early_stopping_settings());
  if (search.has_max_failed())
    text += Format(", giving up at {}", Count(std::max(search.max_failed(), 1U), "failure"));
  return text;
}

std::string PlanText(const pb::JobSpec& spec) {
  Table table({"PARAMETER", "VALUES"});
  for (const pb::Parameter& parameter : spec.tune().parameters())
    table.Add({parameter.name(), jobspec::DescribeValues(parameter)});
  return Printable(DescribeSearch(spec.tune())) + "\n\n" + table.Text() + "\n" + SpecText(spec);
}

std::string ExperimentText(const pb::Experiment& experiment) {
  Table table;
  table.Add({{"experiment", Style::kDim}, Format("{} ({})", experiment.id(), experiment.name())});
  table.Add({{"state", Style::kDim}, StateCell(pb::ExperimentState::Value_Name(experiment.state()))});
  if (!experiment.message().empty()) table.Add({{"reason", Style::kDim}, experiment.message()});
  table.Add(
      {{"search", Style::kDim},
       Format("{}; seed {}", DescribeSearch(experiment.spec().tune()), experiment.spec().tune().seed())});
  table.Add({{"trials", Style::kDim}, CountsText(experiment)});
  return table.Text() + "\n" + TrialsText(experiment);
}

std::string TrialsCsv(const pb::Experiment& experiment) {
  constexpr size_t kMostColumns = 200;
  const pb::Search& search = experiment.spec().tune();
  std::vector<std::string> metrics = ShownMetrics(search);
  std::set<std::string> seen(metrics.begin(), metrics.end());
  for (const pb::Trial& trial : experiment.trials()) {
    for (const pb::Metric& metric : trial.reports()) {
      if (metrics.size() < kMostColumns && seen.insert(metric.name()).second)
        metrics.push_back(metric.name());
    }
  }
  std::vector<std::string> row = {"trial", "job", "state", "started_at", "ended_at", "steps", "message"};
  const auto add_heading = [&](const std::string& name, const char* kind) {
    row.push_back(std::ranges::count(row, name) == 0 ? name : kind + name);
  };
  for (const pb::Parameter& parameter : search.parameters()) add_heading(parameter.name(), "parameter.");
  for (const std::string& name : metrics) add_heading(name, "metric.");
  std::string csv = CsvRow(row);
  for (const pb::Trial& trial : experiment.trials()) {
    row = {std::to_string(trial.trial()),
           trial.job(),
           pb::TrialState::Value_Name(trial.state()),
           trial.has_started_at() ? FormatUtc(trial.started_at()) : "",
           trial.has_ended_at() ? FormatUtc(trial.ended_at()) : "",
           std::to_string(StepsOf(search, trial)),
           trial.message()};
    for (const pb::Parameter& parameter : search.parameters())
      row.push_back(trial.values().at(parameter.name()));
    for (const std::string& name : metrics)
      row.push_back(trial.metrics().contains(name) ? Format("{}", trial.metrics().at(name)) : "");
    csv += CsvRow(row);
  }
  return csv;
}

std::string BestText(const pb::Experiment& experiment) {
  const pb::Trial& best = experiment.best();
  Table table;
  table.Add({{"trial", Style::kDim}, std::to_string(best.trial())});
  table.Add({{"job", Style::kDim}, best.job()});
  for (const std::string& name : ShownMetrics(experiment.spec().tune())) {
    if (best.metrics().contains(name))
      table.Add({{name, Style::kDim}, Format("{}", best.metrics().at(name))});
  }
  Table values({"PARAMETER", "VALUE"});
  for (const pb::Parameter& parameter : experiment.parameters())
    values.Add({parameter.name(), best.values().at(parameter.name())});
  return table.Text() + "\n" + values.Text();
}

std::string ExperimentOutcome(const pb::Experiment& experiment) {
  const std::string state = Lower(pb::ExperimentState::Value_Name(experiment.state()));
  std::string text =
      Format("experiment {} {}{}", experiment.id(), experiment.has_ended_at() ? "" : "is ", state);
  if (!experiment.message().empty()) text += ": " + experiment.message();
  if (!experiment.has_best()) return text;
  return Format("{}; trial {} is best, with {} {}", text, experiment.best().trial(),
                experiment.spec().tune().objective(), ShortNumber(experiment.best().score()));
}

}  // namespace muster::cli
