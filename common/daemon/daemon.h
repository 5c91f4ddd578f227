// What the scheduler and the agent have in common as processes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/config/flags.h"
#include "common/os/process.h"

namespace muster {

// Makes `state_dir` and locks it for as long as the result lives. kConflict if another process has it.
Result<Fd> LockStateDir(const std::string& state_dir);
// The process that has locked `state_dir`, if any.
std::optional<ProcessHandle> FindDaemon(const std::string& state_dir);

struct DaemonStart {
  // Later files override earlier ones.
  std::vector<std::string> config_paths;
  // Read the configuration and do nothing else.
  bool check_only = false;
  ParsedFlags flags;
  // Call it once the daemon serves. Further calls do nothing.
  std::function<void()> ready;
};

struct DaemonProgram {
  std::string name;
  std::string summary;
  std::string default_config;
  std::function<Status(const DaemonStart&)> run;
  // Beside those that all daemons have.
  std::vector<Flag> flags = {};
};

// What --ready-fd receives on success. Anything else is an error's message, a line break and its hint.
inline constexpr std::string_view kDaemonReady = "ready";
// `otherwise` is for a daemon that died without a word.
Status ReadReadyWord(const std::string& word, Error otherwise);

// Parses the flags, runs the daemon and returns its exit status.
int DaemonMain(const DaemonProgram& program, int argc, char** argv);

}  // namespace muster
