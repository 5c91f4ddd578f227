// Finds Python tracebacks in a job's output.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace muster::diagnosis {

struct Traceback {
  // The traceback without PyTorch's line prefixes. A long traceback loses its outer frames.
  std::string text;
  std::string exception;
  // The `exception` line and the few lines that may continue it.
  std::string message;
  // The number from a prefix such as "[rank3]: ".
  std::optional<uint32_t> worker;
  // How many lines of output follow the `exception` line.
  size_t lines_after = 0;
};

// The tracebacks in the order in which they begin. Those of one launcher's workers may be interleaved.
// Exceptions that Python has ignored are left out.
std::vector<Traceback> FindTracebacks(std::string_view output);
std::string_view LastLinesOf(std::string_view output, size_t count);

}  // namespace muster::diagnosis
