// Runs other programs and waits for them to exit.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::host {

// Runs a system tool, found in /usr/sbin, /usr/bin, /sbin or /bin, and returns its stdout, trimmed. If the
// tool fails, the error includes its stderr.
Result<std::string> RunTool(std::vector<std::string> args);
// Runs the scheduler or agent from this program's directory, with `options` that make it do one thing and
// exit, such as --check. `input` is its stdin. Returns its stdout.
Result<std::string> RunDaemon(const std::string& program, std::vector<std::string> options,
                              const std::string& input = "");

}  // namespace muster::host
