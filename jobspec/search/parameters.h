// The values that a parameter can have.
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
// Fills in what follows from the rest, and checks it all. Errors do not name it.
Status CompleteParameter(pb::Parameter& parameter);

// The rest take a complete one.
bool IsNumeric(const pb::Parameter& parameter);
// Empty for a range without a step.
std::optional<uint64_t> CountValues(const pb::Parameter& parameter);
// As a job gets them.
std::string ValueAt(const pb::Parameter& parameter, uint64_t index);
std::string FormatValue(const pb::Parameter& parameter, double number);
// How many combinations there are, or UINT64_MAX if there are more. Empty if they are endless.
std::optional<uint64_t> CountCombinations(const pb::Search& search);
// "0.001 to 0.1, log", "sgd, adam".
std::string DescribeValues(const pb::Parameter& parameter);

}  // namespace muster::jobspec
