#include "jobspec/formats/tune_keys.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "joblog/metric_lines.h"
#include "jobspec/search/methods.h"
#include "jobspec/search/parameters.h"
#include "jobspec/search/validation.h"

namespace muster::jobspec {
namespace {

Status Placed(const std::string& place, const Status& status) {
  return status.ok() ? status : status.error().At(place);
}

std::string KeyPlace(const YamlNode& entry) { return entry.place + ": " + Printable(entry.key); }

Result<double> NumberOf(const YamlNode& node) {
  MUSTER_ASSIGN(const std::string text, node.Text());
  return ParseNumber(text);
}

Result<std::vector<std::string>> TextsOf(const YamlNode& node) {
  std::vector<std::string> texts;
  for (const YamlNode& item : node.kind == YamlNode::Kind::kList ? node.children : std::vector{node}) {
    MUSTER_ASSIGN(texts.emplace_back(), item.Text());
  }
  return texts;
}

Status ReadChoices(const YamlNode& node, const char* type, pb::Parameter& parameter) {
  MUSTER_ASSIGN(const std::vector<std::string> values, TextsOf(node));
  parameter.mutable_values()->Assign(values.begin(), values.end());
  if (parameter.type().empty()) parameter.set_type(type);
  return {};
}

Status ReadParameterKey(const YamlNode& entry, pb::Parameter& parameter) {
  const std::string key = entry.NormalKey();
  if (key == "values") return ReadChoices(entry, "categorical", parameter);
  if (key == "value") return ReadChoices(entry, "constant", parameter);
  using P = pb::Parameter;
  for (const auto& [name, set] : {std::pair("min", &P::set_min),
                                  {"max", &P::set_max},
                                  {"step", &P::set_step},
                                  {"mean", &P::set_mean},
                                  {"stddev", &P::set_stddev}}) {
    if (key != name) continue;
    MUSTER_ASSIGN(const double number, NumberOf(entry));
    (parameter.*set)(number);
    return {};
  }
  if (key != "log" && key != "type" && key != "distribution") {
    const std::vector<std::string> keys = {"min",          "max",  "step",   "log",    "type",
                                           "distribution", "mean", "stddev", "values", "value"};
    return Invalid("unknown key", key.find(':') != std::string::npos
                                      ? "put a space after the colon"
                                      : DidYouMean(key, keys, "the keys are " + Join(keys, ", ")));
  }
  MUSTER_ASSIGN(const std::string text, entry.Text());
  const std::string word = ReplaceAll(ReplaceAll(Lower(Trim(text)), "_", ""), "-", "");
  if (key == "type") {
    parameter.set_type(word == "double" ? "float" : word == "integer" ? "int" : word);
  } else if (key == "distribution") {
    if (word.starts_with("log")) parameter.set_log(true);
    parameter.set_distribution(word.substr(word.starts_with("log") ? 3 : 0));
  } else {
    MUSTER_ASSIGN(const bool log, ParseBool(text));
    if (log) parameter.set_log(true);
  }
  return {};
}

Status ReadParameters(const YamlNode& node, pb::Search& search) {
  if (node.kind != YamlNode::Kind::kMap)
    return Invalid(node.place + ": expected names, each with its values",
                   "write, for example, lr: {min: 0.001, max: 0.1}");
  for (const YamlNode& entry : node.children) {
    pb::Parameter parameter;
    parameter.set_name(entry.key);
    if (entry.kind != YamlNode::Kind::kMap)
      MUSTER_TRY(Placed(
          KeyPlace(entry),
          ReadChoices(entry, entry.kind == YamlNode::Kind::kList ? "categorical" : "constant", parameter)));
    for (const YamlNode& key : entry.kind == YamlNode::Kind::kMap ? entry.children : std::vector<YamlNode>())
      MUSTER_TRY(Placed(key.place + ": " + Printable(entry.key) + ": " + Printable(key.key),
                        ReadParameterKey(key, parameter)));
    MUSTER_TRY(Placed(KeyPlace(entry), CompleteParameter(parameter)));
    auto& all = *search.mutable_parameters();
    if (all.size() > kMaxParameters) break;
    const auto same = std::ranges::find(all, entry.key, &pb::Parameter::name);
    (same == all.end() ? *all.Add() : *same) = parameter;
  }
  return {};
}

// A name, or a mapping of `name` and settings.
Status ReadMethod(const YamlNode& node, Result<std::string> (*parse)(std::string_view),
                  Status (*check)(const std::string&, const std::string&, const std::string&),
                  std::string& name, google::protobuf::Map<std::string, std::string>& settings) {
  const bool has_settings = node.kind == YamlNode::Kind::kMap;
  const auto named = std::ranges::find(node.children, "name", &YamlNode::NormalKey);
  if (has_settings && named == node.children.end())
    return Invalid(node.place + ": it has no name", "add `name:`");
  const auto text = (has_settings ? *named : node).Text();
  const auto parsed = text.ok() ? parse(*text) : text;
  if (!parsed.ok()) return parsed.error().At(node.place);
  name = *parsed;
  settings.clear();
  for (const YamlNode& entry : node.children) {
    if (&entry == &*named) continue;
    const auto value = entry.Text();
    MUSTER_TRY(Placed(KeyPlace(entry), value.ok() ? check(name, entry.NormalKey(), *value) : value.error()));
    settings[entry.NormalKey()] = *value;
  }
  return {};
}

Status SetObjective(const std::string& text, bool maximize, pb::Search& search) {
  search.set_objective(std::string(Trim(text)));
  search.set_maximize(maximize);
  return CheckMetricName(search.objective());
}

template <void (pb::Search::*Set)(uint32_t), uint32_t Min, uint32_t Max>
Status SetBudget(const std::string& text, pb::Search& search) {
  MUSTER_ASSIGN(const int64_t count, ParseInteger(text, Min, Max));
  (search.*Set)(static_cast<uint32_t>(count));
  return {};
}

struct TuneKey {
  Flag flag;
  // One of the two. The first's errors do not name the place.
  Status (*from_text)(const std::string&, pb::Search&);
  Status (*from_node)(const YamlNode&, pb::Search&) = nullptr;
};

const std::vector<TuneKey>& TuneKeys() {
  using Text = const std::string&;
  using S = pb::Search;
  static const std::vector<TuneKey> keys = {
      {{"parameters", 0, "parameter", "NAME=VALUES",
        "As in 'lr={min: 0.001, max: 0.1, log: true}' or 'opt=[sgd, adam]'; may be repeated"},
       nullptr,
       ReadParameters},
      {{"maximize", 0, "", "METRIC", "The metric to make large"},
       [](Text v, S& s) { return SetObjective(v, true, s); }},
      {{"minimize", 0, "", "METRIC", "The metric to make small"},
       [](Text v, S& s) { return SetObjective(v, false, s); }},
      {{"score", 0, "", "best|latest|min|max", "Which of a trial's values counts (default: best)"},
       [](Text v, S& s) {
         s.set_score(Lower(Trim(v)));
         return Status();
       }},
      {{"goal", 0, "", "NUMBER", "End once a trial has scored this well"},
       [](Text v, S& s) -> Status {
         MUSTER_ASSIGN(const double goal, ParseNumber(v));
         s.set_goal(goal);
         return {};
       }},
      {{"algorithm", 0, "", "NAME",
        "random, grid, sobol, tpe, multivariate-tpe (the default), cmaes, gp or hyperband; with settings, as "
        "in '{name: tpe, startup_trials: 5}'"},
       nullptr,
       [](const YamlNode& n, S& s) {
         return ReadMethod(n, ParseAlgorithm, CheckAlgorithmSetting, *s.mutable_algorithm(),
                           *s.mutable_algorithm_settings());
       }},
      {{"early-stopping", 0, "", "RULE",
        "median, asha or hyperband; with settings, as in '{name: asha, max_steps: 27}'"},
       nullptr,
       [](const YamlNode& n, S& s) {
         return ReadMethod(n, ParseStopping, CheckStoppingSetting, *s.mutable_early_stopping(),
                           *s.mutable_early_stopping_settings());
       }},
      {{"max-trials", 0, "", "N", "How many trials to run in all (default: 20, or the whole grid)"},
       SetBudget<&S::set_max_trials, 1, kMaxTrials>},
      {{"parallel", 0, "", "N", "How many at a time (default: 3)"},
       SetBudget<&S::set_parallel, 1, kMaxParallel>},
      {{"max-failed", 0, "", "N", "Give up once so many have failed (default: never)"},
       SetBudget<&S::set_max_failed, 0, kMaxTrials>},
      {{"seed", 0, "", "N", "For the algorithm's choices (default: a random one)"},
       SetBudget<&S::set_seed, 0, UINT32_MAX>},
      {{"metrics", 0, "", "NAME,...", "Other metrics to show beside the objective"},
       nullptr,
       [](const YamlNode& n, S& s) -> Status {
         const auto texts = TextsOf(n);
         if (!texts.ok()) return texts.error().At(n.place);
         s.clear_metrics();
         for (const std::string& text : *texts) {
           for (const std::string_view name : Split(text, ',')) s.add_metrics(std::string(Trim(name)));
         }
         return {};
       }}};
  return keys;
}

const TuneKey* FindTuneKey(const std::string& key) {
  const auto found = std::ranges::find(TuneKeys(), ReplaceAll(key, "_", "-"),
                                       [](const TuneKey& each) { return each.flag.name; });
  return found == TuneKeys().end() ? nullptr : &*found;
}

void SetPlaces(YamlNode& node, const std::string& place) {
  node.place = place;
  for (YamlNode& child : node.children) SetPlaces(child, place);
}

// Only brackets and braces make it YAML.
Result<YamlNode> NodeOfFlag(const std::string& text, const std::string& place) {
  YamlNode node{.kind = YamlNode::Kind::kScalar, .scalar = text};
  if (Trim(text).starts_with('{') || Trim(text).starts_with('[')) {
    MUSTER_ASSIGN(node, ParseYaml(text, place));
  }
  SetPlaces(node, place);
  return node;
}

}  // namespace

std::vector<Flag> TuneFlags() {
  std::vector<Flag> flags;
  for (const TuneKey& key : TuneKeys()) flags.push_back(key.flag);
  // Each gives one.
  std::swap(flags[0].name, flags[0].alias);
  return flags;
}

Result<std::vector<YamlNode>> ToTuneKeys(const ParsedFlags& flags, const std::string& prefix) {
  if (flags.Has("maximize") && flags.Has("minimize"))
    return Invalid(prefix + "--maximize and --minimize both name the objective", "keep one");
  std::vector<YamlNode> entries;
  for (const auto& [name, value] : flags.given) {
    const std::string place = prefix + "--" + name;
    if (FindTuneKey(name) != nullptr) {
      MUSTER_ASSIGN(entries.emplace_back(), NodeOfFlag(value, place));
      entries.back().key = name;
    }
    if (name != "parameter") continue;
    const size_t equals = value.find('=');
    if (equals == std::string::npos)
      return Invalid(place + ": " + Quoted(value) + " has no values",
                     "write it like 'lr={min: 0.001, max: 0.1}', in quotes");
    MUSTER_ASSIGN(YamlNode parameter, NodeOfFlag(value.substr(equals + 1), place));
    parameter.key = Trim(value.substr(0, equals));
    entries.push_back(
        {.kind = YamlNode::Kind::kMap, .place = place, .key = "parameters", .children = {parameter}});
  }
  return entries;
}

Result<std::vector<YamlNode>> TuneKeysOf(const YamlNode& mapping) {
  if (mapping.kind != YamlNode::Kind::kMap || mapping.children.empty())
    return Invalid(mapping.place + ": tune needs keys below it",
                   "add `parameters:`, and `maximize:` or `minimize:`");
  std::vector<YamlNode> entries = mapping.children;
  std::set<std::string> seen;
  for (YamlNode& entry : entries) {
    const std::string key = entry.NormalKey();
    if (FindTuneKey(key) == nullptr) {
      std::vector<std::string> keys;
      for (const TuneKey& known : TuneKeys()) keys.push_back(ReplaceAll(known.flag.name, "-", "_"));
      return Invalid(entry.place + ": unknown key " + Quoted(entry.key) + " in tune",
                     DidYouMean(key, keys, "its keys are " + Join(keys, ", ")));
    }
    entry.place = KeyPlace(entry);
    if (!seen.insert(key == "minimize" ? "maximize" : key).second)
      return Invalid(
          entry.place + (key.ends_with("imize") ? ": there is already an objective" : " is given twice"),
          "keep one");
  }
  return entries;
}

Status ApplyTuneKey(const YamlNode& entry, pb::Search& search) {
  const TuneKey& key = *FindTuneKey(entry.NormalKey());
  if (key.from_node != nullptr) return key.from_node(entry, search);
  const auto text = entry.Text();
  return Placed(entry.place, text.ok() ? key.from_text(*text, search) : text.error());
}

}  // namespace muster::jobspec
