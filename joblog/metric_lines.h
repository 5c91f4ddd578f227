// Finds metrics in a line of a job's output.
#pragma once

#include <functional>
#include <memory>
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

class MetricScanner {
 public:
  // Called for each metric in a line. The value may be NaN or infinite.
  using Found = std::function<void(std::string_view name, double value)>;

  // Without patterns, the scanner reads name=value pairs, and lines that are a JSON object or a printed
  // Python dict. A pattern is an RE2 expression with either named groups, each a metric, or one group for the
  // name and one for the value. Fails for a pattern that is invalid or too complex.
  static Result<MetricScanner> Make(const std::vector<std::string>& patterns);

  // `in_file` says that the line comes from a metrics file, where a line may also be one member of an
  // indented JSON object.
  void Scan(std::string_view line, bool in_file, const Found& found) const;
  // A quick filter. If false, no line that lies wholly in `text` has a metric. Not valid for a metrics file.
  [[nodiscard]] bool MayFindIn(std::string_view text) const;

 private:
  std::vector<std::shared_ptr<const re2::RE2>> patterns_;
};

}  // namespace muster
