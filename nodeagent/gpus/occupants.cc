#include "nodeagent/gpus/occupants.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/processes.h"

namespace muster::agent {
namespace {

constexpr int kMaxForeignProcesses = 16;

// They hold a context all the time, and compute next to nothing.
constexpr auto kHarmlessPrograms = std::to_array<std::string_view>(
    {"Xorg", "Xwayland", "dcgm-exporter", "gnome-remote-desktop-daemon", "gnome-shell", "kwin_wayland",
     "muster-gpus", "nv-hostengine", "nvidia-cuda-mps-server"});

// Empty if this host shows no such process.
std::string OwnerOf(pid_t pid) {
  const std::string status = supervisor::ReadProcFile(pid, "status");
  const size_t line = status.find("\nUid:\t");
  if (line == std::string::npos) return "";
  const auto uid = ParseDigits(Split(std::string_view(status).substr(line), '\t').at(1));
  return uid ? Printable(LookUpAccount(static_cast<uid_t>(*uid)).name) : "";
}

bool IsHarmless(pid_t pid, const std::string& owner, const GpuSettings& settings) {
  // The kernel keeps only so much of a program's name.
  constexpr size_t kNameBytes = 15;
  const auto process = supervisor::ReadProcess(pid);
  const auto is_it = [&](std::string_view program) {
    return process && process->name == program.substr(0, kNameBytes);
  };
  return std::ranges::any_of(kHarmlessPrograms, is_it) || std::ranges::any_of(settings.ignored, is_it) ||
         std::ranges::count(settings.ignored, owner) != 0;
}

}  // namespace

void FindOccupants(const pb::HostGpu& gpu, std::span<GpuHolder> holders, const GpuSettings& settings,
                   pb::GpuSample& sample) {
  pb::GpuReading& reading = *sample.mutable_reading();
  const bool has_job = std::ranges::any_of(holders, &GpuHolder::supervisor);
  uint64_t harmless_mib = 0;
  for (const pb::GpuSample::Process& process : sample.processes()) {
    const auto pid = static_cast<pid_t>(process.pid());
    const auto holder = std::ranges::find_if(holders, [&](const GpuHolder& each) {
      return each.supervisor != 0 && supervisor::DescendsFrom(pid, each.supervisor);
    });
    const std::string owner = holder == holders.end() ? OwnerOf(pid) : "";
    // Without an owner it has just ended, or the agent does not see the host's process ids.
    if (holder != holders.end() || (owner.empty() && has_job)) {
      reading.set_processes(reading.processes() + 1);
      if (holder != holders.end()) holder->used_mib += process.memory_mib();
    } else if (IsHarmless(pid, owner, settings)) {
      harmless_mib += process.memory_mib();
    } else if (!process.is_graphics() && reading.strangers_size() < kMaxForeignProcesses) {
      pb::GpuReading::ForeignProcess& stranger = *reading.add_strangers();
      stranger.set_pid(process.pid());
      stranger.set_user(owner);
    }
  }
  for (const GpuHolder& holder : holders) {
    if (holder.share > 0) (*reading.mutable_memory_mib_by_job())[holder.job] += holder.used_mib;
  }
  if (!reading.strangers().empty()) {
    const pb::GpuReading::ForeignProcess& first = reading.strangers(0);
    reading.set_busy(Format("in use by process {} of {}{}", first.pid(),
                            first.user().empty() ? "an unknown user" : first.user(),
                            reading.strangers_size() > 1 ? ", and others" : ""));
  } else if (!has_job && !gpu.is_numa_node() &&
             reading.memory_used_mib() > settings.idle_memory_mib + harmless_mib) {
    reading.set_busy(FormatMebibytes(reading.memory_used_mib()) +
                     " of its memory is in use, with no process to show for it");
  }
}

std::optional<Overuse> FindOveruse(const pb::Gpu& gpu, uint64_t used_mib,
                                   std::span<const GpuHolder> holders) {
  // A framework that keeps to its share still needs room for CUDA's context and libraries.
  constexpr double kTolerance = 1.1;
  constexpr double kContextMib = 1024;
  const auto total = static_cast<double>(gpu.memory_mib());
  const GpuHolder* worst = nullptr;
  double worst_excess = 0;
  double owed = 0;
  for (const GpuHolder& holder : holders) {
    if (holder.share == 0) continue;
    const auto used = static_cast<double>(holder.used_mib);
    owed += std::max(holder.share * total - used, 0.0);
    const double excess = used - holder.share * total * kTolerance - kContextMib;
    if (excess <= worst_excess) continue;
    worst = &holder;
    worst_excess = excess;
  }
  if (worst == nullptr || total == 0 || owed == 0 || owed <= total - static_cast<double>(used_mib))
    return std::nullopt;
  return Overuse{
      worst->replica,
      Format("it had {} of its GPU's memory where its share of {} is {}, and another job needs the rest",
             FormatMebibytes(worst->used_mib), worst->share,
             FormatMebibytes(static_cast<uint64_t>(worst->share * total)))};
}

}  // namespace muster::agent
