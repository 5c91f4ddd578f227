// The algorithms and the rules for early stopping: their names, settings and defaults.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/search.pb.h"

namespace muster::jobspec {

enum class Algorithm { kRandom, kGrid, kSobol, kTpe, kMultivariateTpe, kCmaEs, kGp, kHyperband };
enum class Stopping { kNone, kMedian, kKatibMedian, kAsha, kHyperband };

// A name in any case, with dashes or underscores, as it is kept.
Result<std::string> ParseAlgorithm(std::string_view name);
Result<std::string> ParseStopping(std::string_view name);
// Errors do not name the place.
Status CheckAlgorithmSetting(const std::string& algorithm, const std::string& name, const std::string& value);
Status CheckStoppingSetting(const std::string& rule, const std::string& name, const std::string& value);

// The rest take a valid search.
Algorithm AlgorithmOf(const pb::Search& search);
Stopping StoppingOf(const pb::Search& search);
// What was given, or the default. One that is 0 by default is left to the algorithm.
double AlgorithmSetting(const pb::Search& search, const std::string& name);
std::string AlgorithmWord(const pb::Search& search, const std::string& name);
double StoppingSetting(const pb::Search& search, const std::string& name);

}  // namespace muster::jobspec
