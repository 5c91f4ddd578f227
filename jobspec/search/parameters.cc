#include "jobspec/search/parameters.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

// Below it, a double holds each whole number exactly.
constexpr double kLargestNumber = 1e15;
constexpr double kMostSteps = 1e12;
// Where a normal distribution without bounds is cut off.
constexpr double kWidestDeviations = 4;

Status CompleteChoices(const pb::Parameter& parameter) {
  if (parameter.has_min() || parameter.has_max() || parameter.has_step() || parameter.has_mean() ||
      parameter.has_stddev() || parameter.log() || !parameter.distribution().empty())
    return Invalid("it has both values and a range", "keep one of the two");
  if (parameter.values().empty()) return Invalid("it has no values", "list at least one");
  if (parameter.values_size() > (parameter.type() == "constant" ? 1 : kMaxChoices))
    return Invalid(Format("it has too many values: a constant has one, and a list at most {}", kMaxChoices));
  std::set<std::string> seen;
  for (const std::string& value : parameter.values()) {
    MUSTER_TRY(CheckText(value, kMaxValueBytes));
    if (!seen.insert(value).second) return Invalid(Quoted(value) + " is listed twice", "remove one");
  }
  return {};
}

Status BoundNormal(pb::Parameter& parameter) {
  if (parameter.has_mean() != parameter.has_stddev())
    return Invalid("mean and stddev go together", "give both, or neither");
  if (!parameter.has_mean()) return {};
  if (!(parameter.stddev() > 0)) return Invalid("stddev must be above 0");
  const auto bound = [&](double side) {
    const double edge = parameter.mean() + side * kWidestDeviations * parameter.stddev();
    const double value = parameter.log() ? std::exp(edge) : edge;
    if (parameter.type() != "int") return value;
    return parameter.log() ? std::max(std::round(value), 1.0) : std::round(value);
  };
  if (parameter.has_step() && !parameter.has_min())
    return Invalid("steps count from min, and there is none", "add min");
  if (!parameter.has_min()) parameter.set_min(bound(-1));
  if (!parameter.has_max()) parameter.set_max(bound(1));
  if (parameter.min() <= bound(1) && parameter.max() >= bound(-1)) return {};
  return Invalid("the range is over 4 stddev away from the mean",
                 parameter.log() ? "on a log scale, mean and stddev are those of the natural logarithm"
                                 : "move one of them");
}

Status CheckRange(const pb::Parameter& parameter) {
  if (!parameter.has_min() || !parameter.has_max())
    return Invalid(parameter.has_min() ? "it has no max" : "it has no min",
                   "write it like {min: 0.001, max: 0.1}");
  const double min = parameter.min();
  const double max = parameter.max();
  for (const double number : {min, max, parameter.step()}) {
    if (!(std::abs(number) <= kLargestNumber)) return Invalid(Format("{} is over the limit of 1e15", number));
    if (parameter.type() == "int" && number != std::floor(number))
      return Invalid(Format("{} is no whole number", number), "drop `type: int`, or round it");
  }
  if (min > max) return Invalid(Format("min {} is above max {}", min, max), "swap them");
  if (min == max && parameter.type() != "int")
    return Invalid(Format("the range from {} to {} is empty", min, max),
                   "for a constant, give just the value");
  if (parameter.log() && min <= 0)
    return Invalid(Format("a log scale cannot reach {}", min), "raise min above 0");
  if (!parameter.has_step() || min == max) return {};
  if (parameter.step() <= 0) return Invalid("step must be above 0");
  if ((max - min) / parameter.step() > kMostSteps)
    return Invalid("the range has over 1e12 steps", "raise step");
  if (CountValues(parameter) > 1) return {};
  return Invalid(Format("step {} is wider than the range from {} to {}", parameter.step(), min, max),
                 "lower it");
}

}  // namespace

Status CheckParameterName(std::string_view name) {
  if (!CheckIdentifier(name).ok() || (name[0] >= '0' && name[0] <= '9')) {
    return Invalid(Quoted(name) + " cannot name a parameter",
                   Format("use up to {} letters, digits, '-', '_' and '.', starting with a letter",
                          kMaxIdentifierBytes));
  }
  return {};
}

Status CompleteParameter(pb::Parameter& parameter) {
  MUSTER_TRY(CheckParameterName(parameter.name()));
  if (parameter.type().empty()) parameter.set_type(parameter.values().empty() ? "float" : "categorical");
  if (parameter.type() == "categorical" || parameter.type() == "constant") return CompleteChoices(parameter);
  if (!IsNumeric(parameter))
    return Invalid("there is no type " + Quoted(parameter.type()), "use float, int, categorical or constant");
  if (!parameter.values().empty())
    return Invalid("it has both values and the type of a range", "drop `type`");
  const bool has_moments = parameter.has_mean() || parameter.has_stddev();
  if (parameter.distribution().empty()) parameter.set_distribution(has_moments ? "normal" : "uniform");
  if (parameter.distribution() == "normal") {
    MUSTER_TRY(BoundNormal(parameter));
  } else if (parameter.distribution() != "uniform") {
    return Invalid("there is no distribution " + Quoted(parameter.distribution()),
                   "use uniform, log_uniform, normal or log_normal");
  } else if (has_moments) {
    return Invalid("a uniform distribution has no mean or stddev to choose", "drop them, or make it normal");
  }
  if (parameter.type() == "int" && !parameter.has_step()) parameter.set_step(1);
  return CheckRange(parameter);
}

bool IsNumeric(const pb::Parameter& parameter) {
  return parameter.type() == "float" || parameter.type() == "int";
}

std::optional<uint64_t> CountValues(const pb::Parameter& parameter) {
  if (!IsNumeric(parameter)) return parameter.values_size();
  if (parameter.min() == parameter.max()) return 1;
  if (!parameter.has_step()) return std::nullopt;
  // 0.3 / 0.1 is a little under 3.
  constexpr double kSlack = 1e-7;
  const double steps = (parameter.max() - parameter.min()) / parameter.step();
  return static_cast<uint64_t>(steps + (parameter.type() == "int" ? 0 : kSlack)) + 1;
}

std::string ValueAt(const pb::Parameter& parameter, uint64_t index) {
  if (!IsNumeric(parameter)) return parameter.values(static_cast<int>(index));
  const double exact = parameter.min() + static_cast<double>(index) * parameter.step();
  if (parameter.type() == "int" || index == 0) return FormatValue(parameter, exact);
  // The sum's last digits are noise, as in 0.30000000000000004.
  const double magnitude = std::max(std::abs(parameter.min()), std::abs(exact));
  const int decimals = std::max(13 - static_cast<int>(std::ceil(std::log10(magnitude))), 0);
  const Result<double> rounded = ParseNumber(Format("{:.{}f}", exact, decimals));
  return FormatValue(parameter, std::min(rounded.ok() ? *rounded : exact, parameter.max()));
}

std::string FormatValue(const pb::Parameter& parameter, double number) {
  // Adding 0 drops the sign of -0.
  return parameter.type() == "int" ? std::to_string(std::llround(number)) : Format("{}", number + 0.0);
}

std::optional<uint64_t> CountCombinations(const pb::Search& search) {
  uint64_t product = 1;
  for (const pb::Parameter& parameter : search.parameters()) {
    const std::optional<uint64_t> count = CountValues(parameter);
    if (!count) return std::nullopt;
    if (__builtin_mul_overflow(product, *count, &product)) product = UINT64_MAX;
  }
  return product;
}

std::string DescribeValues(const pb::Parameter& parameter) {
  if (!IsNumeric(parameter)) return Join(parameter.values(), ", ");
  std::string text = Format("{:.15g} to {:.15g}", parameter.min(), parameter.max());
  if (parameter.type() == "int") text += ", int";
  if (parameter.has_step() && (parameter.type() != "int" || parameter.step() != 1))
    text += Format(", step {}", parameter.step());
  if (parameter.log()) text += ", log";
  if (parameter.distribution() == "normal") text += ", normal";
  if (parameter.has_mean())
    text += Format(" with mean {} and stddev {}", parameter.mean(), parameter.stddev());
  return text;
}

}  // namespace muster::jobspec
