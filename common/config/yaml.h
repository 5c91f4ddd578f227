// Parses YAML and JSON into a plain tree in which each node knows its file and line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace muster {

struct YamlNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  // The file and line, for error messages: "job.yaml:12". For a value in a map, the line of its key.
  std::string place;
  // The node's key, if the node is a value in a map.
  std::string key;
  // A scalar's text, exactly as written: 010, 1.10 and 1:30 are not read as numbers.
  std::string scalar;
  // A list's items or a map's values, in order.
  std::vector<YamlNode> children;

  // The key in lower case, with underscores for dashes and spaces.
  [[nodiscard]] std::string NormalKey() const;
  // The scalar, or an error that says what kind of node this is instead. The error does not include `place`.
  [[nodiscard]] Result<std::string> Text() const;
};

inline constexpr size_t kMaxYamlBytes = size_t{1} << 20;

// Reads one document from the output of NormalizeTextFile. Tabs may indent. Anchors and merge keys are
// resolved. A repeated key, over 100,000 values or over 32 levels are errors.
Result<YamlNode> ParseYaml(const std::string& text, const std::string& file_name);
// Like ParseYaml, for a file of one or more documents. The limits apply to all documents together.
Result<std::vector<YamlNode>> ParseYamlDocuments(const std::string& text, const std::string& file_name);
// `text` as a double-quoted YAML string.
std::string YamlQuote(std::string_view text);

}  // namespace muster
