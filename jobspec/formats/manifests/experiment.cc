#include "jobspec/formats/manifests/experiment.h"

#include <algorithm>
#include <cmath>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "filetree/saves/job_dirs.h"
#include "jobspec/formats/manifests/kinds.h"
#include "jobspec/formats/manifests/pod.h"
#include "jobspec/model/limits.h"
#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"
#include "jobspec/search/template.h"
#include "jobspec/search/validation.h"

namespace muster::jobspec {
namespace {

constexpr std::string_view kTrialParameter = "${trialParameters.";

struct Reference {
  std::string text;
  std::string place;
  bool used = false;
};

// Of the trial itself, or a parameter's placeholder.
std::string TextOfReference(const Field& reference, const Field& root) {
  const std::string text = reference.Text();
  if (!text.starts_with("${trialSpec.")) return "{{" + text + "}}";
  const Field trial = root["spec"]["trialTemplate"]["trialSpec"];
  const std::string field = text.substr(text.find('.') + 1, text.size() - text.find('.') - 2);
  if (field == "Name") return root["metadata"]["name"].Text("trial") + "-{{trial}}";
  if (field == "Namespace") return root["metadata"]["namespace"].Text("default");
  if (field == "Kind" || field == "APIVersion") return trial[field].Text();
  const size_t open = field.find('[');
  const Field entry =
      open != std::string::npos && field.ends_with(']')
          ? trial["metadata"][field.substr(0, open)][field.substr(open + 1, field.size() - open - 2)]
          : trial["metadata"][""];
  if (!entry)
    reference.Fail(Invalid("the trial has no " + Quoted(text),
                           "use Name, Namespace, Kind, APIVersion, or a label or annotation of trialSpec"));
  return EscapePlaceholders(entry.Text());
}

Status Substitute(YamlNode& node, std::map<std::string, Reference>& references) {
  for (YamlNode& child : node.children) MUSTER_TRY(Substitute(child, references));
  std::string& text = node.scalar = EscapePlaceholders(node.scalar);
  for (size_t at = 0;
       text.size() <= kMaxArgumentBytes && (at = text.find(kTrialParameter, at)) != std::string::npos;) {
    const size_t end = std::min(text.find('}', at), text.size());
    const std::string name = text.substr(at + kTrialParameter.size(), end - at - kTrialParameter.size());
    const auto found = references.find(name);
    if (found == references.end())
      return Invalid(node.place + ": there is no trial parameter " + Quoted(name),
                     "add it to trialParameters");
    found->second.used = true;
    text.replace(at, end + 1 - at, found->second.text);
    at += found->second.text.size();
  }
  return {};
}

YamlNode* Below(YamlNode* node, std::string_view key) {
  if (node == nullptr) return nullptr;
  const auto found = std::ranges::find(
      node->children, key, [](const YamlNode& child) { return ReplaceAll(child.NormalKey(), "_", ""); });
  return found == node->children.end() ? nullptr : &*found;
}

double ReadReal(const Field& field) {
  const auto number = ParseNumber(field.Text("0"));
  if (!number.ok()) field.Fail(number.error());
  return number.ok() ? *number : 0;
}

void ReadKatibParameter(const Field& field, pb::Parameter& parameter) {
  parameter.set_name(field["name"].Text());
  const std::string type = field["parameterType"].Choice({"double", "int", "discrete", "categorical"});
  const Field space = field["feasibleSpace"];
  if (type.empty()) field.Fail(Invalid("it has no parameterType"));
  parameter.set_type(type == "double" ? "float" : type == "int" ? "int" : "categorical");
  for (std::string& value : space["list"].Texts()) parameter.add_values(std::move(value));
  if (space["min"]) parameter.set_min(ReadReal(space["min"]));
  if (space["max"]) parameter.set_max(ReadReal(space["max"]));
  if (!space["step"].Text().empty()) parameter.set_step(ReadReal(space["step"]));
  const std::string distribution =
      space["distribution"].Choice({"uniform", "logUniform", "normal", "logNormal", "unknown"});
  if (IsNumeric(parameter)) {
    parameter.set_log(distribution.starts_with("log"));
    parameter.set_distribution(distribution.ends_with("ormal") ? "normal" : "uniform");
  }
  if (const Status valid = CompleteParameter(parameter); !valid.ok())
    field.Fail(valid.error().At(Printable(parameter.name())));
}

void ReadObjective(const Field& objective, pb::Search& search) {
  const std::string type = objective["type"].Choice({"maximize", "minimize"});
  if (type.empty() || !objective["objectiveMetricName"])
    objective.Fail(Invalid("the objective needs a type and an objectiveMetricName"));
  search.set_maximize(type == "maximize");
  search.set_objective(objective["objectiveMetricName"].Text());
  if (objective["goal"]) search.set_goal(ReadReal(objective["goal"]));
  for (std::string& name : objective["additionalMetricNames"].Texts()) search.add_metrics(std::move(name));
  // Of the others, all three values are kept.
  for (const Field& strategy : objective["metricStrategies"].Items()) {
    const std::string value = strategy["value"].Choice({"min", "max", "latest"});
    if (strategy["name"].Text() == search.objective()) search.set_score(value);
  }
}

// Its hyperband takes the resource's range from r_l, whatever the parameter says.
void ReadLongestResource(const Field& value, pb::Search& search) {
  const auto resource = std::ranges::find(*search.mutable_parameters(), AlgorithmWord(search, "resource"),
                                          &pb::Parameter::name);
  if (!value) return value.Fail(Invalid("hyperband needs the settings resource_name and r_l"));
  if (resource == search.mutable_parameters()->end()) return;
  pb::Parameter range;
  range.set_name(resource->name());
  range.set_type(resource->type() == "float" && ReadReal(value) > 1 ? "float" : "int");
  range.set_min(1);
  range.set_max(std::floor(ReadReal(value)));
  if (const Status valid = CompleteParameter(range); !valid.ok()) value.Fail(valid.error());
  *resource = range;
}

void ReadKatibMethod(const Field& method, bool is_algorithm, pb::Search& search) {
  const std::map<std::string, std::string> own_names = {{"n_startup_trials", "startup_trials"},
                                                        {"n_initial_points", "startup_trials"},
                                                        {"n_ei_candidates", "candidates"},
                                                        {"resource_name", "resource"},
                                                        {"eta", "factor"},
                                                        {"n_population", "population"},
                                                        {"truncation_threshold", "truncation"},
                                                        {"resample_probability", "resample"},
                                                        {"min_trials_required", "min_trials"},
                                                        {"start_step", "min_steps"}};
  const std::set<std::string> idle = {"base_estimator", "acq_func", "acq_optimizer", "n_restarts_optimizer"};
  const Field name = method["algorithmName"];
  const auto known = is_algorithm ? ParseAlgorithm(name.Text()) : ParseStopping(name.Text());
  *(is_algorithm ? search.mutable_algorithm() : search.mutable_early_stopping()) =
      known.ok() ? *known : Lower(name.Text());
  if (!known.ok()) {
    method.Skip();
    return name ? name.Block(known.error().message, known.error().hint)
                : method.Fail(Invalid("there is no algorithmName"));
  }
  Field longest = method.Peek("r_l");
  for (const Field& setting : method["algorithmSettings"].Items()) {
    const std::string given = Lower(setting["name"].Text());
    const Field value = setting["value"];
    if (given == "random_state") {
      search.set_seed(value.Count(0, UINT32_MAX));
    } else if (given == "suggestion_trial_dir") {
      value.Skip();
    } else if (given == "r_l") {
      longest = value;
    } else if (idle.contains(given) || (given == "sigma" && ReadReal(value) > 1)) {
      method.reading().Warn("the setting " + given + " is without effect here");
    } else {
      const std::string key = own_names.contains(given) ? own_names.at(given) : given;
      const Status valid =
          (is_algorithm ? CheckAlgorithmSetting : CheckStoppingSetting)(*known, key, value.Text());
      if (!valid.ok()) setting.Fail(valid.error());
      (*(is_algorithm ? search.mutable_algorithm_settings()
                      : search.mutable_early_stopping_settings()))[key] = value.Text();
    }
  }
  if (is_algorithm && *known == "hyperband") ReadLongestResource(longest, search);
}

}  // namespace

Status MarkTrialParameters(YamlNode& experiment) {
  // A look ahead, which leaves no trace in the real reading.
  const Submitter nobody;
  Reading glance(nobody);
  const Field root = glance.Open(experiment);
  root.Skip();
  std::map<std::string, Reference> references;
  for (const Field& entry : root["spec"]["trialTemplate"]["trialParameters"].Items()) {
    if (!entry["name"] || !entry["reference"]) entry.Fail(Invalid("it needs a name and a reference"));
    references[entry["name"].Text()] = {Shorten(TextOfReference(entry["reference"], root), kMaxNameBytes * 2),
                                        entry.place()};
  }
  MUSTER_TRY(glance.Finish());
  YamlNode* trial = Below(Below(Below(&experiment, "spec"), "trialtemplate"), "trialspec");
  if (trial == nullptr) return {};
  MUSTER_TRY(Substitute(*trial, references));
  for (const auto& [name, reference] : references) {
    if (!reference.used)
      return Invalid(reference.place + ": " + Quoted(name) + " is not used",
                     "put ${trialParameters.NAME} in trialSpec, or drop it");
  }
  return {};
}

void ReadSearch(const Field& spec) {
  pb::Search& search = *spec.reading().draft().base.mutable_tune();
  search.set_katib_rules(true);
  ReadObjective(spec["objective"], search);
  for (const Field& field : spec["parameters"].Items()) ReadKatibParameter(field, *search.add_parameters());
  ReadKatibMethod(spec["algorithm"], true, search);
  if (spec["earlyStopping"]) ReadKatibMethod(spec["earlyStopping"], false, search);
  if (const Field nas = spec["nasConfig"])
    nas.Block("Muster has no architecture search", "search over `parameters` instead");
  for (const char* key : {"maxTrialCount", "parallelTrialCount"}) {
    if (spec[key].Count(1, INT32_MAX) == 0) spec[key].Fail(Invalid("it must be at least 1"));
  }
  search.set_max_trials(
      spec["maxTrialCount"].Count(search.algorithm() == "grid" ? 0 : kMaxTrials, kMaxTrials));
  if (!spec["maxTrialCount"] && search.max_trials() > 0)
    spec.reading().Warn(Format("without a maxTrialCount, it runs up to {} trials", kMaxTrials));
  search.set_parallel(spec["parallelTrialCount"].Count(0, kMaxParallel));
  if (spec["maxFailedTrialCount"]) search.set_max_failed(spec["maxFailedTrialCount"].Count(0, kMaxTrials));
  // Any experiment can go on, and trials' jobs are always kept.
  spec["resumePolicy"].Skip();
  for (const char* key : {"retain", "trialParameters", "primaryContainerName"})
    spec["trialTemplate"][key].Skip();
}

void MountPbtDirectory(const Field& algorithm) {
  for (const Field& setting : algorithm["algorithmSettings"].Items()) {
    if (Lower(setting["name"].Text()) != "suggestion_trial_dir") continue;
    for (RoleDraft& role : algorithm.reading().draft().roles) {
      pb::Mount& mount = *role.base.add_mounts();
      mount.set_source(CheckpointDir(kSeenUserDir));
      mount.set_target(Normalize(Resolve("/", setting["value"].Text())));
    }
  }
}

void ReadMetricsCollector(const Field& collector) {
  Reading& reading = collector.reading();
  const Field kind = collector["collector"]["kind"];
  const std::string name = Lower(kind.Text("StdOut"));
  if (name != "stdout" && name != "file") {
    collector.Skip();
    return kind.Block("Muster has no collector " + Quoted(kind.Text()),
                      "print name=value or JSON lines, and use StdOut or File");
  }
  for (const Field& pattern : collector["source"]["filter"]["metricsFormat"].Items())
    reading.Set("metrics-pattern", pattern.Text(), pattern);
  if (name == "stdout") return;
  const Field file = collector["source"]["fileSystemPath"];
  for (const char* key : {"kind", "format"}) file[key].Skip();
  const std::string path = Normalize(Resolve("/", file["path"].Text("/var/log/katib/metrics.log")));
  reading.Set("metrics-file", ReplaceAll(path, "%", "%%"), file);
  // Katib gives the file a directory of its own.
  for (RoleDraft& role : reading.draft().roles) {
    const auto covers = [&](const pb::Mount& mount) { return IsWithin(path, mount.target()); };
    if (role.settings.empty() || DirName(path) == "/" || std::ranges::any_of(role.base.mounts(), covers))
      continue;
    pb::Mount& mount = *role.base.add_mounts();
    mount.set_scratch(true);
    mount.set_target(DirName(path));
  }
}

void ReadBatchJob(const Field& spec, const std::string& container) {
  constexpr uint32_t kUsualBackoffLimit = 6;
  Reading& reading = spec.reading();
  const Field inner = spec["template"]["spec"];
  if (!inner["containers"]) inner.Fail(Invalid("there is no container", "give template.spec.containers"));
  for (const char* key : {"parallelism", "completions"}) {
    if (spec[key].Count(1, INT32_MAX) != 1)
      spec[key].Block("a trial's Job has one pod", "use a PyTorchJob or a TrainJob");
  }
  reading.Set("runtime", "plain", spec);
  Pod pod("job", spec);
  pod.ReadSpec(inner, container);
  pod.Finish();
  inner["restartPolicy"].Skip();
  reading.draft().base.set_max_restarts(
      std::min(spec["backoffLimit"].Count(kUsualBackoffLimit, INT32_MAX), kMaxRestarts));
  ReadDeadline(spec["activeDeadlineSeconds"]);
}

}  // namespace muster::jobspec
