#include "nodeagent/contract/jobs_unit.h"

#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/cgroups/own.h"

namespace muster::supervisor {
namespace {

constexpr int kExitForGood = 3;

bool IsSupervisor(pid_t pid) {
  const std::string line = cgroups::ReadControl(Format("/proc/{}/cmdline", pid));
  const auto args = Split(line, '\0');
  return args.size() > 1 && args[0].ends_with("/muster-supervisor") && args[1].starts_with('/');
}

}  // namespace

Status EnterJobsUnit(const pb::CgroupRoot& root) {
  for (const std::string& file : root.entrances()) MUSTER_TRY(cgroups::WriteControl(file, "0"));
  return {};
}

int HoldJobsUnit() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGUSR1}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  int number = 0;
  sigwait(&signals, &number);

  const std::string unified = cgroups::OwnDir("");
  const std::string dir = unified.empty() ? cgroups::OwnDir("name=systemd") : unified;
  std::vector<ProcessHandle> supervisors;
  for (const pid_t pid : cgroups::ProcessesIn(dir)) {
    auto handle = ProcessHandle::Open(pid);
    if (!handle.ok() || !IsSupervisor(pid)) continue;
    handle->Signal(SIGTERM);
    supervisors.push_back(std::move(*handle));
  }
  // systemd kills what is left.
  for (const ProcessHandle& supervisor : supervisors) (void)supervisor.AwaitExit(std::chrono::minutes(1));
  return number == SIGUSR1 ? kExitForGood : 0;
}

}  // namespace muster::supervisor
