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

// Whether a line could report it without a pattern's help or with it.
Status CheckMetricName(std::string_view name);

class MetricScanner {
 public:
  // The value may be NaN or infinite.
  using Found = std::function<void(std::string_view name, double value)>;

  // With no patterns it reads name=value, and lines that are a JSON object or Python's print of a dict.
  // A pattern has either named groups, each a metric, or a group for the name and one for the value.
  static Result<MetricScanner> Make(const std::vector<std::string>& patterns);

  // In a file, a line may also be one member of an indented object.
  void Scan(std::string_view line, bool in_file, const Found& found) const;
  // If false, no line that lies wholly in `text` has a metric, unless it is a file's.
  [[nodiscard]] bool MayFindIn(std::string_view text) const;

 private:
  std::vector<std::shared_ptr<const re2::RE2>> patterns_;
};

}  // namespace muster
