// Runs a program and collects its output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"
#include "common/os/process.h"

namespace muster::agent {

struct RunResult {
  // Absent if the program was killed at the timeout.
  std::optional<int> exit_code;
  // The end of the program's stdout and stderr, merged.
  std::string output;
};

// Runs a program, with the agent's environment, and blocks until it ends.
Result<RunResult> RunAndCapture(const std::vector<std::string>& args, Millis timeout);

// Runs an administrator's shell command with these further variables. Returns why it failed, as a rule its
// last line, or else an empty string.
std::string RunSiteCommand(const std::string& command, const Environment& variables, Millis timeout);

}  // namespace muster::agent
