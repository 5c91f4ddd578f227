// Other programs, run to their end.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::host {

// One from the system's directories. Returns its stdout, trimmed. An error has its stderr.
Result<std::string> RunTool(std::vector<std::string> args);
// The scheduler or the agent that lies beside this program, for one of their options that end by themselves.
Result<std::string> RunDaemon(const std::string& program, std::vector<std::string> options,
                              const std::string& input = "");

}  // namespace muster::host
