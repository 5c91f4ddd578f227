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
  uint64_t resident_bytes = 0;
};

// From /proc/PID/io.
struct IoCounts {
  // Of read and write, on files and sockets alike.
  uint64_t bytes = 0;
  uint64_t calls = 0;
  uint64_t bytes_to_disk = 0;
};

std::vector<pid_t> ListProcesses();
std::optional<ProcessFacts> ReadProcess(pid_t pid);
// A file below /proc/PID. Empty if it cannot be read.
std::string ReadProcFile(pid_t pid, const char* name);
// What follows `key` up to `end`, where `text` has `end` between its entries.
std::optional<std::string_view> ValueIn(std::string_view text, const std::string& key, char end);
// 0 if there is no such number.
uint64_t NumberIn(std::string_view text, const std::string& key, char end);
// Whether the process's main thread waits on a futex, as a rank does during a collective operation.
bool IsWaiting(pid_t pid);

IoCounts ReadIoCounts(pid_t pid);
// What a process has read and written between two counts, without messages of a few bytes that reach no disk.
// While a gang hangs, its store still answers such a message from each rank, every second.
uint64_t BytesOfWork(const IoCounts& before, const IoCounts& after);

}  // namespace muster::supervisor
