#include "nodeagent/contract/processes.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::supervisor {

std::vector<pid_t> ListProcesses() {
  std::vector<pid_t> pids;
  const auto names = ListDir("/proc");
  if (!names.ok()) return pids;
  for (const std::string& name : *names) {
    if (const auto pid = ParseDigits(name)) pids.push_back(static_cast<pid_t>(*pid));
  }
  return pids;
}

std::optional<ProcessFacts> ReadProcess(pid_t pid) {
  const std::string stat = ReadProcFile(pid, "stat");
  // The name in the parentheses can hold anything.
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const auto fields = Split(std::string_view(stat).substr(name_end + 2), ' ');
  const auto number = [&](size_t index) {
    return index < fields.size() ? ParseDigits(fields[index]).value_or(0) : 0;
  };
  const size_t name_begin = stat.find('(') + 1;
  return ProcessFacts{
      .pid = pid,
      .name = stat.substr(name_begin, name_end - name_begin),
      .state = stat[name_end + 2],
      .parent = static_cast<pid_t>(number(1)),
      .group = static_cast<pid_t>(number(2)),
      .session = static_cast<pid_t>(number(3)),
      .start_time = number(19),
      .cpu_ms = (number(11) + number(12) + number(13) + number(14)) * 1000 / sysconf(_SC_CLK_TCK),
      .stack_start = number(25),
      .resident_bytes = number(21) * sysconf(_SC_PAGESIZE)};
}

std::string ReadProcFile(pid_t pid, const char* name) {
  auto text = ReadFile(Format("/proc/{}/{}", pid, name), size_t{8} << 20);
  return text.ok() ? std::move(*text) : "";
}

std::optional<std::string_view> ValueIn(std::string_view text, const std::string& key, char end) {
  for (const std::string_view entry : Split(text, end)) {
    if (entry.starts_with(key)) return entry.substr(key.size());
  }
  return std::nullopt;
}

uint64_t NumberIn(std::string_view text, const std::string& key, char end) {
  return ParseDigits(ValueIn(text, key, end).value_or("")).value_or(0);
}

bool IsWaiting(pid_t pid) { return ReadProcFile(pid, "wchan").find("futex") != std::string::npos; }

IoCounts ReadIoCounts(pid_t pid) {
  const std::string io = ReadProcFile(pid, "io");
  const auto count = [&](const char* key) { return NumberIn(io, key, '\n'); };
  return {count("rchar: ") + count("wchar: "), count("syscr: ") + count("syscw: "), count("write_bytes: ")};
}

uint64_t BytesOfWork(const IoCounts& before, const IoCounts& after) {
  constexpr uint64_t kChatterBytesPerCall = 64;
  const auto excess = [](uint64_t more, uint64_t less) { return more - std::min(more, less); };
  const uint64_t bytes = excess(after.bytes, before.bytes);
  return std::max(excess(bytes, kChatterBytesPerCall * excess(after.calls, before.calls)),
                  std::min(bytes, excess(after.bytes_to_disk, before.bytes_to_disk)));
}

}  // namespace muster::supervisor
