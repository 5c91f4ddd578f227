// Finds the processes of a node's replicas in /proc, and adds up their CPU time and I/O. Calls may block.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/net/event_loop.h"
#include "nodeagent/contract/processes.h"

namespace muster::agent {

class ProcessScan {
 public:
  // The process that does the work of one of the framework's ranks. `rank` and `worker` are as in pb::Stack.
  struct Worker {
    pid_t pid;
    uint32_t rank;
    uint32_t worker;
  };
  // The descendants of one supervisor.
  struct Family {
    // Totals over all scans, as in pb::ActivitySample.
    uint64_t cpu_ms = 0;
    uint64_t io_bytes = 0;
    std::vector<Worker> workers;
  };

  // Scans /proc, and returns each supervisor's family by the supervisor's pid. Processes outside the families
  // are read only once, when they first appear.
  const std::map<pid_t, Family>& Count(const std::set<pid_t>& supervisors);

 private:
  struct Member {
    // 0 for a process that descends from no supervisor.
    pid_t supervisor = 0;
    int depth = 0;
    std::string name = {};
    // Which launcher's variables gave `worker`, as an index into kRankSources; a lower one is preferred.
    // Absent if the process has no such variables.
    std::optional<int> source = {};
    uint32_t rank = 0;
    uint32_t worker = 0;
    uint64_t cpu_ms = 0;
    supervisor::IoCounts io = {};
  };

  const Member& Classify(pid_t pid, const std::set<pid_t>& supervisors);
  void Update(pid_t pid, Member& member, Millis span);
  void ChooseWorkers();

  std::map<pid_t, Member> processes_;
  std::map<pid_t, Family> families_;
  Millis counted_at_{};
};

}  // namespace muster::agent
