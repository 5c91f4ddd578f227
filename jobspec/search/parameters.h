// Validates the hyperparameters of a search, and enumerates their values.
#pragma once

#include <optional>
#include <string>

#include "common/base/result.h"
#include "proto/search.pb.h"

namespace muster::jobspec {

inline constexpr int kMaxParameters = 64;
inline constexpr int kMaxChoices = 1000;
inline constexpr size_t kMaxValueBytes = 1024;

Status CheckParameterName(std::string_view name);
// Fills in the fields that follow from the others, such as the type, and validates the parameter. The caller
// adds the parameter's name to an error.
Status CompleteParameter(pb::Parameter& parameter);

// The functions below need parameters that have passed CompleteParameter.
bool IsNumeric(const pb::Parameter& parameter);
// How many values the parameter can take. nullopt for a continuous range (one without a step).
std::optional<uint64_t> CountValues(const pb::Parameter& parameter);
// The value number `index`, counting from 0, as the text that a trial's job gets.
std::string ValueAt(const pb::Parameter& parameter, uint64_t index);
// `number` as the text that a trial's job gets.
std::string FormatValue(const pb::Parameter& parameter, double number);
// How many combinations of values there are, capped at UINT64_MAX. nullopt if any range is continuous.
std::optional<uint64_t> CountCombinations(const pb::Search& search);
// For display: "0.001 to 0.1, log", or "sgd, adam".
std::string DescribeValues(const pb::Parameter& parameter);

}  // namespace muster::jobspec
