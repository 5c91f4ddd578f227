#include "nodeagent/contract/processes.h"

#include <unistd.h>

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
      .stack_start = number(25)};
}

std::string ReadProcFile(pid_t pid, const char* name) {
  auto text = ReadFile(Format("/proc/{}/{}", pid, name), size_t{8} << 20);
  return text.ok() ? std::move(*text) : "";
}

}  // namespace muster::supervisor
