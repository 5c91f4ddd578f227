// Finds metrics in a line of a job's output.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace re2 {
class RE2;
}

namespace muster {

inline constexpr size_t kMaxMetricNameBytes = 128;

// Fails unless `name` is 1 to kMaxMetricNameBytes bytes of printable text.
Status CheckMetricName(std::string_view name);

// Where a training stands, in its own terms.
struct Position {
  std::optional<double> step = {};
  std::optional<double> epoch = {};

  bool operator==(const Position&) const = default;
};

// Values that belong together: those of one dict, or the rest of a line. A value may be NaN or infinite.
struct Reading {
  std::vector<std::pair<std::string, double>> values;
  Position position = {};
};

// The step and epoch of a text such as "Epoch 3/10, step 40".
Position PositionIn(std::string_view text);
// The values of "loss: 0.5 - accuracy: 0.9", as Keras shows them.
Reading ReadKerasValues(std::string_view text);

class MetricScanner {
 public:
  // Without patterns, the scanner reads name=value pairs, JSON objects and printed Python dicts, but
  // not those in prose or code. A pattern is an RE2 expression with either named groups, each a metric, or
  // one group for the name and one for the value. Fails for a pattern that is invalid or too complex.
  static Result<MetricScanner> Make(const std::vector<std::string>& patterns);

  // `line` has no escape sequences. `in_file` says that the line comes from a metrics file, where a line may
  // also be one member of an indented JSON object.
  [[nodiscard]] std::vector<Reading> Scan(std::string_view line, bool in_file) const;
  [[nodiscard]] bool has_patterns() const { return !patterns_.empty(); }

 private:
  std::vector<std::shared_ptr<const re2::RE2>> patterns_;
};

}  // namespace muster
