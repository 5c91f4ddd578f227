// Runs a program and collects its output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"

namespace muster::agent {

struct RunResult {
  // Absent if the program was killed at the timeout.
  std::optional<int> exit_code;
  // The end of the program's stdout and stderr, merged.
  std::string output;
};

// Runs a program, with the agent's environment, and blocks until it ends.
Result<RunResult> RunAndCapture(const std::vector<std::string>& args, Millis timeout);

}  // namespace muster::agent
