#include "nodeagent/cgroups/cgroup.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "nodeagent/cgroups/device_filter.h"

namespace muster::cgroups {
namespace {

uint64_t Number(const std::string& path) { return ParseDigits(ReadControl(path)).value_or(0); }

// From a file of lines "NAME NUMBER".
uint64_t Field(const std::string& path, const std::string& name) {
  const std::string text = ReadControl(path);
  for (const std::string_view line : Split(text, '\n')) {
    if (line.starts_with(name + " ")) return ParseDigits(line.substr(name.size() + 1)).value_or(0);
  }
  return 0;
}

// A job that is root may have made cgroups of its own in there.
void RemoveDeep(const std::string& dir) {
  if (rmdir(dir.c_str()) == 0 || errno != EBUSY) return;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(dir, ignored)) {
    if (entry.is_directory(ignored)) RemoveDeep(entry.path());
  }
  rmdir(dir.c_str());
}

}  // namespace

std::string ReadControl(const std::string& path) {
  const auto text = ReadFile(path, size_t{64} << 20);
  return text.ok() ? std::string(Trim(*text)) : "";
}

Status WriteControl(const std::string& path, std::string_view value) {
  MUSTER_ASSIGN(const Fd file, Open(path, O_WRONLY));
  const Status written = WriteAll(file.get(), value);
  return written.ok() ? written : written.error().At(path);
}

std::set<pid_t> ProcessesIn(const std::string& dir) {
  std::set<pid_t> pids;
  const std::string text = ReadControl(dir + "/cgroup.procs");
  for (const std::string_view line : Split(text, '\n')) {
    if (const auto pid = ParseDigits(line)) pids.insert(static_cast<pid_t>(*pid));
  }
  return pids;
}

Cgroup::Cgroup(pb::Confinement confinement, const std::string& name)
    : confinement_(std::move(confinement)), name_(name) {
  // Each hierarchy of version 1 costs time at the start.
  auto& dirs = *confinement_.mutable_root()->mutable_dirs();
  if (confinement_.cpus().empty()) dirs.erase("cpuset");
  if (confinement_.denied_gpus().empty() && confinement_.denied_render_nodes().empty()) dirs.erase("devices");
  for (const auto& [controller, dir] : dirs) dirs_.insert(Resolve(dir, name));
  if (is_v2()) dirs_.insert(Resolve(confinement_.root().unified(), name));
}

std::string Cgroup::Dir(const std::string& controller) const {
  const auto found = confinement_.root().dirs().find(controller);
  return found == confinement_.root().dirs().end() ? "" : Resolve(found->second, name_);
}

Status Cgroup::Create(uint64_t memory_mib) const {
  for (const std::string& dir : dirs_) MUSTER_TRY(MakeDirs(dir, 0755));
  if (const std::string dir = Dir("memory"); !dir.empty() && memory_mib > 0) {
    MUSTER_TRY(LimitMemory(dir, memory_mib));
  }
  if (const std::string dir = Dir("cpuset"); !dir.empty()) MUSTER_TRY(LimitCpus(dir));
  if (const std::string dir = Dir("devices"); !dir.empty()) MUSTER_TRY(LimitGpus(dir));
  return {};
}

// Swap would turn a clear end into a crawl. Not every kernel counts it.
Status Cgroup::LimitMemory(const std::string& dir, uint64_t memory_mib) const {
  const std::string bytes = std::to_string(memory_mib << 20);
  MUSTER_TRY(WriteControl(dir + (is_v2() ? "/memory.max" : "/memory.limit_in_bytes"), bytes));
  (void)(is_v2() ? WriteControl(dir + "/memory.swap.max", "0")
                 : WriteControl(dir + "/memory.memsw.limit_in_bytes", bytes));
  return {};
}

Status Cgroup::LimitCpus(const std::string& dir) const {
  std::vector<std::string> cpus;
  for (const uint32_t cpu : confinement_.cpus()) cpus.push_back(std::to_string(cpu));
  if (!is_v2()) MUSTER_TRY(WriteControl(dir + "/cpuset.mems", ReadControl(DirName(dir) + "/cpuset.mems")));
  return WriteControl(dir + "/cpuset.cpus", Join(cpus, ","));
}

Status Cgroup::LimitGpus(const std::string& dir) const {
  std::vector<DeviceNumber> denied;
  for (const uint32_t minor : confinement_.denied_gpus()) denied.push_back({kNvidiaMajor, minor});
  for (const uint32_t minor : confinement_.denied_render_nodes()) denied.push_back({kRenderMajor, minor});
  if (is_v2()) {
    MUSTER_ASSIGN(const Fd filter, LoadDeviceFilter(denied));
    return AttachDeviceFilter(filter, dir);
  }
  MUSTER_ASSIGN(const Fd rules, Open(dir + "/devices.deny", O_WRONLY));
  for (const DeviceNumber& device : denied)
    MUSTER_TRY(WriteAll(rules.get(), Format("c {}:{} rwm", device.major, device.minor)));
  return {};
}

// To move one thread spares the wait for a lock on all the machine's forks.
Status Cgroup::Enter() const {
  for (const std::string& dir : dirs_) {
    MUSTER_TRY(WriteControl(dir + (is_v2() ? "/cgroup.procs" : "/tasks"), "0"));
  }
  return {};
}

Status Cgroup::Add(pid_t pid) const {
  for (const std::string& dir : dirs_) MUSTER_TRY(WriteControl(dir + "/cgroup.procs", std::to_string(pid)));
  return {};
}

// The present use leaves out files' pages that the kernel would drop first; the peak has them.
std::optional<pb::Usage> Cgroup::Usage() const {
  if (dirs_.empty() || !Exists(*dirs_.begin())) return std::nullopt;
  pb::Usage usage;
  if (is_v2()) usage.set_cpu_ms(Field(*dirs_.begin() + "/cpu.stat", "usage_usec") / 1000);
  if (const std::string dir = Dir("cpuacct"); !dir.empty()) {
    usage.set_cpu_ms(Number(dir + "/cpuacct.usage") / 1'000'000);
  }
  const std::string dir = Dir("memory");
  if (dir.empty()) return usage;
  const uint64_t charged = Number(dir + (is_v2() ? "/memory.current" : "/memory.usage_in_bytes"));
  const uint64_t inactive = Field(dir + "/memory.stat", is_v2() ? "inactive_file" : "total_inactive_file");
  usage.set_memory_mib((charged - std::min(charged, inactive)) >> 20);
  usage.set_peak_memory_mib(
      std::max(charged, Number(dir + (is_v2() ? "/memory.peak" : "/memory.max_usage_in_bytes"))) >> 20);
  usage.set_oom_killed(Field(dir + (is_v2() ? "/memory.events" : "/memory.oom_control"), "oom_kill") > 0);
  if (!usage.oom_killed()) return usage;
  const uint64_t times_at_limit =
      is_v2() ? Field(dir + "/memory.events", "oom")
              : Number(dir + "/memory.failcnt") + Number(dir + "/memory.memsw.failcnt");
  usage.set_node_ran_out(times_at_limit == 0);
  return usage;
}

uint64_t Cgroup::SharedMemoryMib() const {
  const std::string dir = Dir("memory");
  return dir.empty() ? 0 : Field(dir + "/memory.stat", is_v2() ? "shmem" : "total_shmem") >> 20;
}

bool Cgroup::LacksPeakMemory() const {
  return is_v2() && !Dir("memory").empty() && !Exists(Dir("memory") + "/memory.peak");
}

bool Cgroup::Kill() const {
  if (dirs_.empty()) return false;
  const std::string& dir = *dirs_.begin();
  if (is_v2() && WriteControl(dir + "/cgroup.kill", "1").ok()) {
    return Field(dir + "/cgroup.events", "populated") != 0;
  }
  constexpr size_t kMaxHandles = 512;
  std::vector<ProcessHandle> handles;
  const std::set<pid_t> listed = ProcessesIn(dir);
  for (auto pid = listed.begin(); pid != listed.end() && handles.size() < kMaxHandles; ++pid) {
    if (auto handle = ProcessHandle::Open(*pid); handle.ok()) handles.push_back(std::move(*handle));
  }
  // If it is still listed, the handle is for that very process.
  const std::set<pid_t> still = ProcessesIn(dir);
  for (const ProcessHandle& handle : handles) {
    if (still.contains(handle.pid())) handle.Signal(SIGKILL);
  }
  return !still.empty();
}

void Cgroup::Remove() const {
  for (const std::string& dir : dirs_) RemoveDeep(dir);
}

}  // namespace muster::cgroups
