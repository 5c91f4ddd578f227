// The processes of a node's replicas, from /proc. It may block.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/net/event_loop.h"

namespace muster::agent {

class ProcessScan {
 public:
  // The process that does the work of one of the framework's ranks. The numbers are as in pb::Stack.
  struct Worker {
    pid_t pid;
    uint32_t rank;
    uint32_t worker;
  };
  struct Family {
    // As in pb::ActivitySample.
    uint64_t cpu_ms = 0;
    uint64_t io_bytes = 0;
    std::vector<Worker> workers;
  };

  // By supervisor. Of other processes it reads only new ones, and those once.
  const std::map<pid_t, Family>& Count(const std::set<pid_t>& supervisors);

 private:
  struct Member {
    // 0 for a stranger.
    pid_t supervisor = 0;
    int depth = 0;
    std::string name = {};
    // The better the launcher that gave it its numbers, the lower.
    std::optional<int> source = {};
    uint32_t rank = 0;
    uint32_t worker = 0;
    uint64_t cpu_ms = 0;
    uint64_t io_bytes = 0;
  };

  const Member& Classify(pid_t pid, const std::set<pid_t>& supervisors);
  void Update(pid_t pid, Member& member, Millis span);
  void ChooseWorkers();

  std::map<pid_t, Member> processes_;
  std::map<pid_t, Family> families_;
  Millis counted_at_{};
};

}  // namespace muster::agent
