// What /proc says of the machine's processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace muster::supervisor {

struct ProcessFacts {
  pid_t pid = 0;
  std::string name = {};
  char state = '?';
  pid_t parent = 0;
  pid_t group = 0;
  pid_t session = 0;
  // With the pid, it tells one process from any other.
  uint64_t start_time = 0;
  // With its children that have ended.
  uint64_t cpu_ms = 0;
  // 0 where that may not be seen.
  uint64_t stack_start = 0;
};

std::vector<pid_t> ListProcesses();
std::optional<ProcessFacts> ReadProcess(pid_t pid);
// A file below /proc/PID. Empty if it cannot be read.
std::string ReadProcFile(pid_t pid, const char* name);

}  // namespace muster::supervisor
