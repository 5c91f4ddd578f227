#include "nodeagent/supervisor/descendants.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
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
  pid_t session;
  // With the pid, it tells one process from any other.
  uint64_t start_time;
  bool is_zombie;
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
  return Lineage{pid,
                 static_cast<pid_t>(number(1)),
                 static_cast<pid_t>(number(2)),
                 static_cast<pid_t>(number(3)),
                 number(19),
                 fields[0] == "Z"};
}

void Signal(const Lineage& process, int signal) {
  const auto handle = ProcessHandle::Open(process.pid);
  const auto now = ReadLineage(process.pid);
  if (handle.ok() && now && now->start_time == process.start_time) handle->Signal(signal);
}

std::vector<Lineage> AllProcesses() {
  std::vector<Lineage> processes;
  const auto names = ListDir("/proc");
  if (!names.ok()) return processes;
  for (const std::string& name : *names) {
    const auto pid = ParseDigits(name);
    if (const auto process = pid ? ReadLineage(static_cast<pid_t>(*pid)) : std::nullopt) {
      processes.push_back(*process);
    }
  }
  return processes;
}

std::vector<Lineage> DescendantsOf(std::vector<pid_t> parents, const std::vector<Lineage>& processes) {
  std::map<pid_t, std::vector<Lineage>> children;
  for (const Lineage& process : processes) children[process.parent].push_back(process);
  std::vector<Lineage> found;
  while (!parents.empty()) {
    const auto family = children.extract(parents.back());
    parents.pop_back();
    if (family.empty()) continue;
    for (const Lineage& child : family.mapped()) parents.push_back(found.emplace_back(child).pid);
  }
  return found;
}

std::vector<Lineage> OwnDescendants(pid_t spared) {
  std::vector<Lineage> processes = AllProcesses();
  std::erase_if(processes, [&](const Lineage& process) { return process.pid == spared; });
  return DescendantsOf({getpid()}, processes);
}

// A zombie has no environment.
bool IsMarked(const Lineage& process, const std::string& assignment) {
  const auto environment = ReadFile(Format("/proc/{}/environ", process.pid), size_t{8} << 20);
  return environment.ok() && ('\0' + *environment).find('\0' + assignment + '\0') != std::string::npos;
}

}  // namespace

void SignalDescendants(int signal, const std::set<pid_t>& spared_groups, pid_t spared) {
  for (const Lineage& process : OwnDescendants(spared)) {
    if (!spared_groups.contains(process.group)) Signal(process, signal);
  }
}

bool HasDescendants(pid_t spared) { return !OwnDescendants(spared).empty(); }

bool DescendsFrom(pid_t pid, pid_t ancestor) {
  for (auto process = ReadLineage(pid); process && process->parent > 0;
       process = ReadLineage(process->parent)) {
    if (process->parent == ancestor) return true;
  }
  return false;
}

bool KillMarked(const std::string& assignment, std::set<pid_t> sessions) {
  const std::vector<Lineage> processes = AllProcesses();
  std::vector<Lineage> doomed;
  for (const Lineage& process : processes) {
    if (!IsMarked(process, assignment)) continue;
    doomed.push_back(process);
    // A session whose leader is a live stranger, such as a shell that has copied the variable, is not the
    // job's.
    const auto leader = ReadLineage(process.session);
    if (process.session > 0 && (!leader || leader->is_zombie || IsMarked(*leader, assignment))) {
      sessions.insert(process.session);
    }
  }

  std::ranges::copy_if(processes, std::back_inserter(doomed), [&](const Lineage& process) {
    return !process.is_zombie && sessions.contains(process.session);
  });
  std::vector<pid_t> parents(doomed.size());
  std::ranges::transform(doomed, parents.begin(), &Lineage::pid);
  std::ranges::copy(DescendantsOf(parents, processes), std::back_inserter(doomed));
  for (const Lineage& process : doomed) Signal(process, SIGKILL);
  return !doomed.empty();
}

}  // namespace muster::supervisor
