// Reads facts about the machine's processes from /proc.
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
  // In clock ticks since boot. Together with the pid, it identifies a process even if pids are reused.
  uint64_t start_time = 0;
  // User and system time, including that of the children which the process has reaped.
  uint64_t cpu_ms = 0;
  // The address at which the stack starts, or 0 if the caller may not see it.
  uint64_t stack_start = 0;
};

std::vector<pid_t> ListProcesses();
std::optional<ProcessFacts> ReadProcess(pid_t pid);
// A file below /proc/PID. Empty if it cannot be read.
std::string ReadProcFile(pid_t pid, const char* name);

}  // namespace muster::supervisor
