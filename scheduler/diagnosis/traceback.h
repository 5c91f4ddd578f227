#pragma once

#include <optional>
#include <string>
#include <vector>

namespace muster::diagnosis {

struct Traceback {
  // Without PyTorch's prefixes. A long one loses its middle.
  std::string text;
  std::string exception;
  // That line and the few that may continue it.
  std::string message;
  // From a prefix such as "[rank3]: ".
  std::optional<uint32_t> worker;
  size_t lines_after = 0;
};

// Python's, in the order in which they begin. The workers of one launcher may print theirs at once.
std::vector<Traceback> FindTracebacks(std::string_view output);
std::string_view LastLinesOf(std::string_view output, size_t count);

}  // namespace muster::diagnosis
