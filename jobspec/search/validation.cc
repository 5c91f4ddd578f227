#include "jobspec/search/validation.h"

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "joblog/metric_lines.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"
#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"
#include "jobspec/search/template.h"

namespace muster::jobspec {
namespace {

constexpr uint32_t kUsualTrials = 20;
constexpr uint32_t kUsualParallel = 3;

Status CompleteParameters(pb::Search& search) {
  if (search.parameters().empty())
    return Invalid("there are no parameters",
                   "add, for example, parameters: {lr: {min: 0.001, max: 0.1, log: true}}");
  if (search.parameters_size() > kMaxParameters)
    return Invalid(Format("there are over {} parameters", kMaxParameters));
  std::set<std::string> names;
  for (pb::Parameter& parameter : *search.mutable_parameters()) {
    if (const Status valid = CompleteParameter(parameter); !valid.ok())
      return valid.error().At("parameter " + Quoted(parameter.name()));
    if (!names.insert(parameter.name()).second)
      return Invalid("two parameters are named " + parameter.name());
  }
  return {};
}

Status CompleteObjective(pb::Search& search) {
  for (const std::string key : {"maximize", "minimize"}) {
    if (search.objective().empty() && std::ranges::count(search.parameters(), key, &pb::Parameter::name) != 0)
      return Invalid(key + " stands among the parameters", "indent it just like `parameters`, with spaces");
  }
  if (search.objective().empty())
    return Invalid("there is no objective", "name a metric, as in `maximize: accuracy` or `minimize: loss`");
  MUSTER_TRY(CheckMetricName(search.objective()));
  if (search.metrics_size() > kMaxShownMetrics)
    return Invalid(Format("`metrics` names over {}", kMaxShownMetrics));
  for (const std::string& name : search.metrics()) MUSTER_TRY(CheckMetricName(name));
  // A trial of pbt passes on its last state.
  if (search.score().empty()) search.set_score(Lower(search.algorithm()) == "pbt" ? "latest" : "best");
  if (std::set<std::string>{"best", "latest", "min", "max"}.contains(search.score())) return {};
  return Invalid("score: " + Quoted(search.score()) + " is none of best, latest, min and max");
}

Status CompleteMethods(pb::Search& search) {
  MUSTER_ASSIGN(*search.mutable_algorithm(),
                ParseAlgorithm(search.algorithm().empty() ? "multivariate-tpe" : search.algorithm()));
  MUSTER_ASSIGN(*search.mutable_early_stopping(),
                ParseStopping(search.early_stopping().empty() ? "none" : search.early_stopping()));
  for (const auto& [name, value] : search.algorithm_settings())
    MUSTER_TRY(CheckAlgorithmSetting(search.algorithm(), name, value));
  for (const auto& [name, value] : search.early_stopping_settings())
    MUSTER_TRY(CheckStoppingSetting(search.early_stopping(), name, value));
  const double last = StoppingSetting(search, "max_steps");
  if (last == 0 || last > StoppingSetting(search, "min_steps")) return {};
  return Invalid("early_stopping: max_steps is not above min_steps, so no trial could be stopped");
}

Status CheckPopulation(const pb::Search& search) {
  if (StoppingOf(search) != Stopping::kNone)
    return Invalid("the algorithm pbt replaces the trials that fall behind by itself", "drop early_stopping");
  const std::string name = AlgorithmWord(search, "resource");
  const auto resource = std::ranges::find(search.parameters(), name, &pb::Parameter::name);
  if (name.empty() || (resource != search.parameters().end() && CountValues(*resource))) return {};
  return Invalid("pbt's resource " + Quoted(name) + " must be a parameter with one value for each generation",
                 "write it like epochs: {min: 2, max: 10, step: 2, type: int}");
}

// 0 unless the algorithm is pbt with a resource.
uint64_t TrialsOfAllGenerations(const pb::Search& search) {
  const auto resource =
      std::ranges::find(search.parameters(), AlgorithmWord(search, "resource"), &pb::Parameter::name);
  if (AlgorithmOf(search) != Algorithm::kPbt || resource == search.parameters().end()) return 0;
  return std::min<uint64_t>(CountValues(*resource).value_or(0), kMaxTrials) *
         static_cast<uint64_t>(AlgorithmSetting(search, "population"));
}

Status CheckResource(const pb::Search& search) {
  const std::string name = AlgorithmWord(search, "resource");
  const auto resource = std::ranges::find(search.parameters(), name, &pb::Parameter::name);
  if (resource == search.parameters().end()) {
    return Invalid(name.empty() ? "hyperband needs a resource"
                                : "hyperband's resource " + Quoted(name) + " is no parameter",
                   "name the one that says how long a trial trains, as in algorithm: {name: hyperband, "
                   "resource: epochs}");
  }
  if (!IsNumeric(*resource) || resource->min() <= 0)
    return Invalid(Format("hyperband's resource {} must be a range above 0", name),
                   "write it like {min: 1, max: 27, type: int}");
  if (StoppingOf(search) != Stopping::kNone)
    return Invalid("the algorithm hyperband cuts trials short by itself",
                   "drop early_stopping, or choose another algorithm");
  return {};
}

Status CheckFit(const pb::Search& search) {
  const auto is_searched_number = [](const pb::Parameter& each) {
    return IsNumeric(each) && CountValues(each) != 1;
  };
  const Algorithm algorithm = AlgorithmOf(search);
  if (algorithm == Algorithm::kHyperband) return CheckResource(search);
  if (algorithm == Algorithm::kPbt) return CheckPopulation(search);
  if (algorithm == Algorithm::kCmaEs && std::ranges::count_if(search.parameters(), is_searched_number) < 2)
    return Invalid("cmaes needs at least two parameters that are ranges", "use tpe or gp");
  for (const pb::Parameter& parameter : search.parameters()) {
    if (algorithm == Algorithm::kGrid && !CountValues(parameter))
      return Invalid(Format("grid cannot list the values of {}", parameter.name()),
                     "give it a step, or use sobol");
  }
  return {};
}

Status CompleteBudgets(pb::Search& search) {
  const bool is_grid = AlgorithmOf(search) == Algorithm::kGrid;
  const uint64_t combinations = CountCombinations(search).value_or(UINT64_MAX);
  if (search.max_trials() == 0 && is_grid && combinations > kMaxTrials)
    return Invalid(Format("the grid has over {} points", kMaxTrials), "make it coarser, or set max_trials");
  if (AlgorithmOf(search) == Algorithm::kPbt) {
    constexpr uint32_t kUsualGenerations = 5;
    const auto population = static_cast<uint32_t>(AlgorithmSetting(search, "population"));
    const auto all = static_cast<uint32_t>(TrialsOfAllGenerations(search));
    if (search.max_trials() == 0) search.set_max_trials(all > 0 ? all : kUsualGenerations * population);
    if (all > 0 && search.max_trials() > all)
      return Invalid(Format("max_trials is {}, but the generations of pbt's resource have only {}",
                            search.max_trials(), all),
                     "lower it, or leave it out");
  }
  if (search.max_trials() == 0)
    search.set_max_trials(is_grid ? static_cast<uint32_t>(combinations) : kUsualTrials);
  if (search.parallel() == 0) search.set_parallel(kUsualParallel);
  if (search.max_trials() > kMaxTrials)
    return Invalid(Format("max_trials is over the limit of {}", kMaxTrials));
  if (search.parallel() > kMaxParallel)
    return Invalid(Format("parallel is over the limit of {}", kMaxParallel));
  if (is_grid && search.max_trials() > combinations) {
    return Invalid(Format("max_trials is {}, but the grid has only {}", search.max_trials(),
                          Count(combinations, "point")),
                   "lower it, or leave it out");
  }
  return {};
}

// Trials that share a file would take each other's numbers for their own.
Status CheckMetricsFile(const pb::JobSpec& spec) {
  const std::string& path = spec.metrics_file();
  const auto has = [&](const char* part) { return path.find(part) != std::string::npos; };
  const bool is_private =
      !spec.roles(0).image().empty() || (spec.sync() == "always" && !path.starts_with('/'));
  if (path.empty() || is_private || spec.tune().parallel() == 1 || has("%j") || has("%x") || has("{{"))
    return {};
  return Invalid("trials that run at once may share the metrics_file " + Quoted(path),
                 "put {{trial}} in its name, and have them write to $MUSTER_METRICS_FILE");
}

}  // namespace

Status CompleteSearch(pb::Search& search) {
  MUSTER_TRY(CompleteParameters(search));
  MUSTER_TRY(CompleteObjective(search));
  MUSTER_TRY(CompleteMethods(search));
  MUSTER_TRY(CheckFit(search));
  return CompleteBudgets(search);
}

Status ValidateExperiment(const pb::JobSpec& spec, const pb::Payload& payload) {
  constexpr size_t kRoomForNumber = 8;
  if (spec.roles().empty()) return Invalid("the experiment has no job to run", "give it a command");
  if (spec.ByteSizeLong() > kMaxSpecBytes)
    return Invalid(Format("the spec is over {} KiB", kMaxSpecBytes >> 10));
  if (!spec.array().empty() || spec.alloc() || spec.pty())
    return Invalid("a trial cannot be an array, or interactive",
                   "drop --array; max_trials and parallel take its place");
  if (const Status valid = CheckJobName(spec.name()); !valid.ok()) return valid.error().At("name");
  MUSTER_TRY(CheckText(spec.name(), kMaxNameBytes - kRoomForNumber));
  MUSTER_TRY(CheckPlaceholders(spec, payload));
  MUSTER_TRY(CheckMetricsFile(spec));
  if (AlgorithmOf(spec.tune()) == Algorithm::kPbt &&
      (!spec.store_files() || (spec.sync() == "never" && spec.roles(0).image().empty())))
    return Invalid("each trial of pbt needs a workspace of its own", "drop --no-sync");
  pb::JobSpec sample = spec;
  pb::Payload sample_payload = payload;
  FillSample(sample, sample_payload);
  return Validate(sample, sample_payload);
}

void FillSample(pb::JobSpec& spec, pb::Payload& payload) {
  std::vector<std::string> values;
  for (const pb::Parameter& parameter : spec.tune().parameters()) {
    values.push_back(IsNumeric(parameter)
                         ? FormatValue(parameter, parameter.max())
                         : *std::ranges::max_element(parameter.values(), {}, &std::string::size));
  }
  FillTemplate(0, kMaxTrials, values, spec, payload);
}

std::vector<std::string> KnownSearchMistakes(const pb::Search& search) {
  std::vector<std::string> warnings;
  const uint64_t combinations = CountCombinations(search).value_or(UINT64_MAX);
  if (combinations < search.max_trials() && AlgorithmOf(search) != Algorithm::kHyperband &&
      AlgorithmOf(search) != Algorithm::kPbt) {
    warnings.push_back(Format(
        "the parameters have only {}, so some of the {} trials repeat one; the algorithm grid runs each once",
        Count(combinations, "combination"), search.max_trials()));
  }
  return warnings;
}

}  // namespace muster::jobspec
