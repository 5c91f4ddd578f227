#include "nodeagent/supervisor/stuck_ranks.h"

#include <sys/syscall.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "nodeagent/contract/descendants.h"

namespace muster::supervisor {
namespace {

constexpr int kLooksUntilStuck = 4;
// Between two looks. Monitoring threads stay below these, and a thread that uploads does not.
constexpr uint64_t kIdleCpuMs = 50;
constexpr uint64_t kIdleWakeups = 10;
constexpr uint64_t kIdleGrowthBytes = uint64_t{1} << 20;

// Gloo's worker threads wait for work without a timeout, and for a peer with one.
bool WaitsWithTimeout(pid_t pid, const std::string& thread) {
  constexpr size_t kTimeoutWord = 4;
  const std::string call = ReadProcFile(pid, Format("task/{}/syscall", thread).c_str());
  const auto words = Split(call, ' ');
  return words.size() > kTimeoutWord && words[0] == std::to_string(SYS_futex) && words[kTimeoutWord] != "0x0";
}

}  // namespace

StuckRanks::Sample StuckRanks::TakeSample(const ProcessFacts& process) {
  Sample sample{
      .io = ReadIoCounts(process.pid), .cpu_ms = process.cpu_ms, .resident_bytes = process.resident_bytes};
  const auto threads = ListDir(Format("/proc/{}/task", process.pid));
  if (!threads.ok()) return sample;
  for (const std::string& thread : *threads) {
    const std::string status = ReadProcFile(process.pid, Format("task/{}/status", thread).c_str());
    const std::string name = Lower(ValueIn(status, "Name:\t", '\n').value_or(""));
    const auto is_named = [&](const char* part) { return name.find(part) != std::string::npos; };
    sample.waits_for_disk |= ValueIn(status, "State:\t", '\n').value_or("").starts_with('D');
    // A thread has the program's name unless a library has given it another.
    const bool is_renamed = name != Lower(process.name);
    sample.has_gloo_operation |= name == "pt_gloo_runloop" && WaitsWithTimeout(process.pid, thread);
    sample.uses_nccl |= is_renamed && is_named("nccl");
    if (!is_renamed || !(is_named("gloo") || is_named("nccl") || is_named("cuda") || is_named("tcpstore")))
      sample.wakeups += NumberIn(status, "voluntary_ctxt_switches:\t", '\n');
  }
  return sample;
}

bool StuckRanks::OnlyWaits(const ProcessFacts& process, const Sample& before, const Sample& now) const {
  if (now.wakeups > before.wakeups + kIdleWakeups) return false;
  // CUDA waits for a GPU in a busy loop.
  if (now.uses_nccl && process.state == 'R') return gpu_wait_looks_ > 0;
  return now.has_gloo_operation && IsWaiting(process.pid);
}

// One reading alone is not enough for a process to count as stuck.
void StuckRanks::SetGpusWait(bool gpus_wait) { gpu_wait_looks_ = gpus_wait ? kLooksUntilStuck - 1 : 0; }

std::vector<ProcessFacts> StuckRanks::Look(const std::set<pid_t>& spared) {
  const std::map<pid_t, Sample> earlier = std::exchange(samples_, {});
  std::vector<ProcessFacts> stuck;
  bool any_at_work = false;
  for (const ProcessFacts& process : OwnDescendants(spared)) {
    Sample& now = samples_[process.pid] = TakeSample(process);
    const auto found = earlier.find(process.pid);
    const Sample before = found == earlier.end() ? Sample() : found->second;
    any_at_work |= now.waits_for_disk || BytesOfWork(before.io, now.io) > 0 ||
                   now.resident_bytes > before.resident_bytes + kIdleGrowthBytes;
    any_at_work |= !now.uses_nccl && now.cpu_ms > before.cpu_ms + kIdleCpuMs;
    now.stuck_looks = OnlyWaits(process, before, now) ? before.stuck_looks + 1 : 0;
    if (now.stuck_looks >= kLooksUntilStuck) stuck.push_back(process);
  }
  if (gpu_wait_looks_ > 0) --gpu_wait_looks_;
  if (!any_at_work) return stuck;
  for (auto& [pid, sample] : samples_) sample.stuck_looks = 0;
  return {};
}

}  // namespace muster::supervisor
