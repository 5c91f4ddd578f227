// The search algorithms and early-stopping rules: their names, settings and defaults.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/search.pb.h"

namespace muster::jobspec {

enum class Algorithm { kRandom, kGrid, kSobol, kTpe, kMultivariateTpe, kCmaEs, kGp, kHyperband, kPbt };
enum class Stopping { kNone, kMedian, kKatibMedian, kAsha, kHyperband };

// The Parse functions return the canonical spelling of `name`, ignoring case, dashes and underscores.
Result<std::string> ParseAlgorithm(std::string_view name);
Result<std::string> ParseStopping(std::string_view name);
// The Check functions check one setting's name and value. The caller adds the setting's place to an error.
Status CheckAlgorithmSetting(const std::string& algorithm, const std::string& name, const std::string& value);
Status CheckStoppingSetting(const std::string& rule, const std::string& name, const std::string& value);

// The functions below need a search that has passed CompleteSearch.
Algorithm AlgorithmOf(const pb::Search& search);
Stopping StoppingOf(const pb::Search& search);
// A numeric setting's value, or else its default. A default of 0 leaves the choice to the algorithm.
double AlgorithmSetting(const pb::Search& search, const std::string& name);
// A text setting's value, or empty if it was not given.
std::string AlgorithmWord(const pb::Search& search, const std::string& name);
// Like AlgorithmSetting, for the early-stopping rule.
double StoppingSetting(const pb::Search& search, const std::string& name);

}  // namespace muster::jobspec
