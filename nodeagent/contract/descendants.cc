#include "nodeagent/contract/descendants.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <optional>

#include "common/os/process.h"
#include "nodeagent/contract/processes.h"

namespace muster::supervisor {
namespace {

std::vector<ProcessFacts> AllProcesses() {
  std::vector<ProcessFacts> processes;
  for (const pid_t pid : ListProcesses()) {
    if (auto process = ReadProcess(pid)) processes.push_back(std::move(*process));
  }
  return processes;
}

std::vector<ProcessFacts> DescendantsOf(std::vector<pid_t> parents,
                                        const std::vector<ProcessFacts>& processes) {
  std::map<pid_t, std::vector<ProcessFacts>> children;
  for (const ProcessFacts& process : processes) children[process.parent].push_back(process);
  std::vector<ProcessFacts> found;
  while (!parents.empty()) {
    const auto family = children.extract(parents.back());
    parents.pop_back();
    if (family.empty()) continue;
    for (const ProcessFacts& child : family.mapped()) parents.push_back(found.emplace_back(child).pid);
  }
  return found;
}

// A zombie has no environment.
bool IsMarked(const ProcessFacts& process, const std::string& assignment) {
  return ('\0' + ReadProcFile(process.pid, "environ")).find('\0' + assignment + '\0') != std::string::npos;
}

}  // namespace

void SignalProcess(const ProcessFacts& process, int signal) {
  const auto handle = ProcessHandle::Open(process.pid);
  const auto now = ReadProcess(process.pid);
  if (handle.ok() && now && now->start_time == process.start_time) handle->Signal(signal);
}

std::vector<ProcessFacts> OwnDescendants(const std::set<pid_t>& spared) {
  std::vector<ProcessFacts> processes = AllProcesses();
  std::erase_if(processes, [&](const ProcessFacts& process) { return spared.contains(process.pid); });
  return DescendantsOf({getpid()}, processes);
}

void SignalDescendants(int signal, const std::set<pid_t>& spared_groups, const std::set<pid_t>& spared) {
  for (const ProcessFacts& process : OwnDescendants(spared)) {
    if (!spared_groups.contains(process.group)) SignalProcess(process, signal);
  }
}

bool HasDescendants(const std::set<pid_t>& spared) { return !OwnDescendants(spared).empty(); }

bool DescendsFrom(pid_t pid, pid_t ancestor) {
  for (auto process = ReadProcess(pid); process && process->parent > 0;
       process = ReadProcess(process->parent)) {
    if (process->parent == ancestor) return true;
  }
  return false;
}

bool KillMarked(const std::string& assignment, std::set<pid_t> sessions) {
  const std::vector<ProcessFacts> processes = AllProcesses();
  std::vector<ProcessFacts> doomed;
  for (const ProcessFacts& process : processes) {
    if (!IsMarked(process, assignment)) continue;
    doomed.push_back(process);
    // A session whose leader is a live process without the mark, such as a shell that has copied the
    // variable, is not the job's.
    const auto leader = ReadProcess(process.session);
    if (process.session > 0 && (!leader || leader->state == 'Z' || IsMarked(*leader, assignment))) {
      sessions.insert(process.session);
    }
  }

  std::ranges::copy_if(processes, std::back_inserter(doomed), [&](const ProcessFacts& process) {
    return process.state != 'Z' && sessions.contains(process.session);
  });
  std::vector<pid_t> parents(doomed.size());
  std::ranges::transform(doomed, parents.begin(), &ProcessFacts::pid);
  std::ranges::copy(DescendantsOf(parents, processes), std::back_inserter(doomed));
  for (const ProcessFacts& process : doomed) SignalProcess(process, SIGKILL);
  return !doomed.empty();
}

}  // namespace muster::supervisor
