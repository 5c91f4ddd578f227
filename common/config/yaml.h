// YAML and JSON as a plain tree that remembers its lines.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster {

struct YamlNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  // "job.yaml:12". For a value in a map, the line of its key.
  std::string place;
  // Set for a value in a map.
  std::string key;
  // Exactly as written: 010, 1.10 and 1:30 are not read as numbers.
  std::string scalar;
  std::vector<YamlNode> children;

  // The key in lower case, with underscores for dashes and spaces.
  [[nodiscard]] std::string NormalKey() const;
  // The scalar, or an error that says what stands there instead. It does not name the place.
  [[nodiscard]] Result<std::string> Text() const;
};

inline constexpr size_t kMaxYamlBytes = size_t{1} << 20;

// Reads one document from the output of NormalizeTextFile. Tabs may indent. Anchors and merge keys are
// resolved. A repeated key, over 100,000 values or over 32 levels are errors.
Result<YamlNode> ParseYaml(const std::string& text, const std::string& file_name);
// The same for one or more. The limits are for all together.
Result<std::vector<YamlNode>> ParseYamlDocuments(const std::string& text, const std::string& file_name);
// `text` as a YAML or JSON string.
std::string YamlQuote(std::string_view text);

}  // namespace muster
