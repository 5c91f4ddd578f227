#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"

namespace muster::agent {

struct Captured {
  // Absent if it was killed for taking too long.
  std::optional<int> exit_code;
  // The end of both its streams.
  std::string output;
};

// Runs a program, with the agent's environment, and blocks until it ends.
Result<Captured> Capture(const std::vector<std::string>& args, Millis timeout);

}  // namespace muster::agent
