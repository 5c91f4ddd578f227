#include "nodeagent/supervisor/descendants.h"

#include <unistd.h>

#include <map>
#include <optional>

#include "common/format.h"
#include "common/process.h"
#include "common/text.h"

namespace muster::supervisor {
namespace {

struct Lineage {
  pid_t pid;
  pid_t parent;
  pid_t group;
  // With the pid, it tells one process from any other.
  uint64_t start_time;
};

std::optional<Lineage> ReadLineage(pid_t pid) {
  const auto stat = ReadFile(Format("/proc/{}/stat", pid), 4096);
  // The name before the parenthesis can hold anything.
  const size_t name_end = stat.ok() ? stat->rfind(") ") : std::string::npos;
  if (name_end == std::string::npos) return std::nullopt;
  const auto fields = Split(std::string_view(*stat).substr(name_end + 2), ' ');
  const auto number = [&](size_t index) {
    return index < fields.size() ? ParseDigits(fields[index]).value_or(0) : 0;
  };
  return Lineage{pid, static_cast<pid_t>(number(1)), static_cast<pid_t>(number(2)), number(19)};
}

void Signal(const Lineage& process, int signal) {
  const auto handle = ProcessHandle::Open(process.pid);
  const auto now = ReadLineage(process.pid);
  if (handle.ok() && now && now->start_time == process.start_time) handle->Signal(signal);
}

}  // namespace

void SignalDescendants(int signal, const std::set<pid_t>& spared_groups) {
  const auto names = ListDir("/proc");
  if (!names.ok()) return;
  std::map<pid_t, std::vector<Lineage>> children;
  for (const std::string& name : *names) {
    const auto pid = ParseDigits(name);
    if (const auto process = pid ? ReadLineage(static_cast<pid_t>(*pid)) : std::nullopt)
      children[process->parent].push_back(*process);
  }
  for (std::vector<pid_t> parents = {getpid()}; !parents.empty();) {
    const auto family = children.extract(parents.back());
    parents.pop_back();
    if (family.empty()) continue;
    for (const Lineage& child : family.mapped()) {
      if (!spared_groups.contains(child.group)) Signal(child, signal);
      parents.push_back(child.pid);
    }
  }
}

}  // namespace muster::supervisor
