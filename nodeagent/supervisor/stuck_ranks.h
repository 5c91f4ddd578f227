// Finds the processes that wait in a collective operation which a dead peer will never complete. Python runs
// a program's handler for TERM only once that call returns, so such a process would use up the whole grace.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/base/units.h"
#include "nodeagent/contract/processes.h"

namespace muster::supervisor {

class StuckRanks {
 public:
  static constexpr Millis kLookInterval{500};

  // Call it every kLookInterval. Looks at the supervisor's descendants, other than the child `spared` and its
  // own. Returns those that have waited for an operation of Gloo or NCCL for the last 2 s. Returns none if
  // any process has read, written, computed or grown in that time, as one does that is saving.
  std::vector<ProcessFacts> Look(const std::set<pid_t>& spared);
  // Whether the replica's GPUs only wait, as the agent has just read. Without that, no process counts as
  // waiting for NCCL.
  void SetGpusWait(bool gpus_wait);

 private:
  struct Sample {
    IoCounts io;
    uint64_t cpu_ms = 0;
    uint64_t resident_bytes = 0;
    // Of the threads that are not a communication library's.
    uint64_t wakeups = 0;
    bool has_gloo_operation = false;
    bool uses_nccl = false;
    bool waits_for_disk = false;
    int stuck_looks = 0;
  };

  static Sample TakeSample(const ProcessFacts& process);
  [[nodiscard]] bool OnlyWaits(const ProcessFacts& process, const Sample& before, const Sample& now) const;

  std::map<pid_t, Sample> samples_;
  // For how many more looks the GPUs are known to wait.
  int gpu_wait_looks_ = 0;
};

}  // namespace muster::supervisor
