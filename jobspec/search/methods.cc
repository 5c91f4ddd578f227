#include "jobspec/search/methods.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster::jobspec {
namespace {

struct Knob {
  enum Kind { kCount, kNumber, kWord };
  std::string name;
  Kind kind;
  double usual = 0;
  double min = 0;
  double max = 0;
  // None: any.
  std::vector<std::string> words = {};
};

template <typename Id>
struct Method {
  std::string name;
  Id id;
  std::vector<Knob> knobs;
};

const std::vector<Method<Algorithm>>& Algorithms() {
  static const Knob startup{"startup_trials", Knob::kCount, 10, 1, 10'000};
  static const std::vector<Knob> tpe = {startup,
                                        {"candidates", Knob::kCount, 24, 1, 1000},
                                        {"gamma", Knob::kNumber, 0.1, 0.001, 0.999},
                                        {"prior_weight", Knob::kNumber, 1, 0.001, 1000}};
  static const std::vector<Method<Algorithm>> methods = {
      {"random", Algorithm::kRandom},
      {"grid", Algorithm::kGrid},
      {"sobol", Algorithm::kSobol},
      {"tpe", Algorithm::kTpe, tpe},
      {"multivariate-tpe", Algorithm::kMultivariateTpe, tpe},
      {"cmaes",
       Algorithm::kCmaEs,
       {{"sigma", Knob::kNumber, 0.2, 1e-6, 1},
        {"population", Knob::kCount, 0, 4, 1000},
        {.name = "restart_strategy", .kind = Knob::kWord, .words = {"none", "ipop", "bipop"}}}},
      {"gp", Algorithm::kGp, {startup}},
      {"bayesianoptimization", Algorithm::kGp, {startup}},
      {"hyperband", Algorithm::kHyperband, {{"resource", Knob::kWord}, {"factor", Knob::kCount, 3, 2, 100}}},
      {"pbt",
       Algorithm::kPbt,
       {{"population", Knob::kCount, 8, 2, 1000},
        {"truncation", Knob::kNumber, 0.25, 0, 0.5},
        {"resample", Knob::kNumber, 0.25, 0, 1},
        {"resource", Knob::kWord}}}};
  return methods;
}

const std::vector<Method<Stopping>>& StoppingRules() {
  static const Knob trials{"min_trials", Knob::kCount, 3, 1, 10'000};
  static const Knob first{"min_steps", Knob::kCount, 1, 1, 1e9};
  static const Knob later{"min_steps", Knob::kCount, 4, 1, 1e9};
  static const Knob last{"max_steps", Knob::kCount, 0, 2, 1e9};
  static const Knob factor{"factor", Knob::kCount, 3, 2, 100};
  static const std::vector<Method<Stopping>> methods = {
      {"none", Stopping::kNone},
      {"median", Stopping::kMedian, {trials, later, last}},
      {"medianstop", Stopping::kKatibMedian, {trials, later}},
      {"asha", Stopping::kAsha, {trials, first, last, factor}},
      {"hyperband",
       Stopping::kHyperband,
       {trials, first, last, factor, {"brackets", Knob::kCount, 3, 1, 10}}}};
  return methods;
}

template <typename Id>
Result<const Method<Id>*> FindMethod(const std::vector<Method<Id>>& methods, std::string_view name,
                                     const char* what) {
  const auto bare = [](std::string_view text) {
    return ReplaceAll(ReplaceAll(Lower(Trim(text)), "-", ""), "_", "");
  };
  std::vector<std::string> names;
  for (const Method<Id>& method : methods) {
    if (bare(method.name) == bare(name)) return &method;
    names.push_back(method.name);
  }
  const std::map<std::string, std::string> lacking = {{"enas", "architecture search"},
                                                      {"darts", "architecture search"}};
  const std::string all = "there are " + Join(names, ", ");
  if (lacking.contains(bare(name)))
    return Invalid(Format("Muster has no {} ({})", lacking.at(bare(name)), bare(name)), all);
  return Invalid(Format("there is no {} {}", what, Quoted(name)), DidYouMean(Lower(name), names, all));
}

template <typename Id>
Status CheckKnob(const Result<const Method<Id>*>& method, const std::string& name, const std::string& value) {
  MUSTER_TRY(method);
  const std::vector<Knob>& knobs = (*method)->knobs;
  const auto knob = std::ranges::find(knobs, name, &Knob::name);
  if (knob == knobs.end()) {
    std::vector<std::string> names(knobs.size());
    std::ranges::transform(knobs, names.begin(), &Knob::name);
    return Invalid(Format("{} has no setting {}", (*method)->name, Quoted(name)),
                   DidYouMean(name, names, names.empty() ? "it has none" : "it has " + Join(names, ", ")));
  }
  if (knob->kind == Knob::kWord) {
    if (knob->words.empty() || std::ranges::count(knob->words, value) != 0) return {};
    return Invalid(Quoted(value) + " is none of " + Join(knob->words, ", "));
  }
  MUSTER_ASSIGN(const double number, ParseNumber(value));
  if (number >= knob->min && number <= knob->max &&
      (knob->kind == Knob::kNumber || number == std::floor(number)))
    return {};
  return Invalid(Format("{} must be a {}number from {} to {}", name,
                        knob->kind == Knob::kCount ? "whole " : "", knob->min, knob->max));
}

// 0 for one that the method lacks.
double ValueOfKnob(const std::vector<Knob>& knobs,
                   const google::protobuf::Map<std::string, std::string>& given, const std::string& name) {
  if (given.contains(name)) return *ParseNumber(given.at(name));
  const auto knob = std::ranges::find(knobs, name, &Knob::name);
  return knob == knobs.end() ? 0 : knob->usual;
}

auto FindAlgorithm(std::string_view name) { return FindMethod(Algorithms(), name, "algorithm"); }
auto FindStopping(std::string_view name) { return FindMethod(StoppingRules(), name, "early stopping by"); }

}  // namespace

Result<std::string> ParseAlgorithm(std::string_view name) {
  MUSTER_ASSIGN(const auto* method, FindAlgorithm(name));
  return method->name;
}

Result<std::string> ParseStopping(std::string_view name) {
  MUSTER_ASSIGN(const auto* method, FindStopping(name));
  return method->name;
}

Status CheckAlgorithmSetting(const std::string& algorithm, const std::string& name,
                             const std::string& value) {
  return CheckKnob(FindAlgorithm(algorithm), name, value);
}

Status CheckStoppingSetting(const std::string& rule, const std::string& name, const std::string& value) {
  return CheckKnob(FindStopping(rule), name, value);
}

Algorithm AlgorithmOf(const pb::Search& search) { return (*FindAlgorithm(search.algorithm()))->id; }
Stopping StoppingOf(const pb::Search& search) { return (*FindStopping(search.early_stopping()))->id; }

double AlgorithmSetting(const pb::Search& search, const std::string& name) {
  return ValueOfKnob((*FindAlgorithm(search.algorithm()))->knobs, search.algorithm_settings(), name);
}

std::string AlgorithmWord(const pb::Search& search, const std::string& name) {
  return search.algorithm_settings().contains(name) ? search.algorithm_settings().at(name) : "";
}

double StoppingSetting(const pb::Search& search, const std::string& name) {
  return ValueOfKnob((*FindStopping(search.early_stopping()))->knobs, search.early_stopping_settings(), name);
}

}  // namespace muster::jobspec
