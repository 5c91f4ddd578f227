// What the scheduler and the agent share as daemons: main(), the common flags, the lock on the state
// directory and the report of readiness.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/config/flags.h"
#include "common/os/process.h"

namespace muster {

// Creates `state_dir` and locks it until the returned descriptor is closed. Fails with kConflict if another
// process holds the lock.
Result<Fd> LockStateDir(const std::string& state_dir);
// The process that has locked `state_dir`, if any.
std::optional<ProcessHandle> FindDaemon(const std::string& state_dir);

// What DaemonMain passes to DaemonProgram::run.
struct DaemonStart {
  // Later files override earlier ones.
  std::vector<std::string> config_paths;
  // --check was given: validate the configuration and return.
  bool check_only = false;
  ParsedFlags flags;
  // Reports success on --ready-fd. Call it once the daemon is serving; further calls do nothing.
  std::function<void()> ready;
};

struct DaemonProgram {
  std::string name;
  std::string summary;
  std::string default_config;
  // Runs the daemon, and returns when the daemon is to exit.
  std::function<Status(const DaemonStart&)> run;
  // The daemon's own flags, in addition to those that all daemons have.
  std::vector<Flag> flags = {};
};

// What a daemon writes to --ready-fd on success. On failure it writes the error's message, a newline and the
// error's hint.
inline constexpr std::string_view kDaemonReady = "ready";
// Turns `word`, all that a daemon wrote to --ready-fd, into a Status. Returns `otherwise` if the daemon wrote
// neither kDaemonReady nor an error.
Status ParseReadyReport(const std::string& word, Error otherwise);

// Replaces the process, from any thread, by the daemon's program with the same configuration and pid.
[[noreturn]] void RestartDaemon();

// Parses the flags and runs the daemon. Returns the exit status: 0, 2 for a kInvalid error, or 1 for any
// other error.
int DaemonMain(const DaemonProgram& program, int argc, char** argv);

}  // namespace muster
