#include "nodeagent/doctor/self_check.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "nodeagent/cgroups/cgroup.h"
#include "nodeagent/contract/gpu_variables.h"
#include "nodeagent/contract/run_capture.h"
#include "nodeagent/gpus/accelerator.h"
#include "nodeagent/gpus/cdi.h"
#include "nodeagent/gpus/sysfs.h"

namespace muster::agent {
namespace {

using cgroups::ReadControl;

constexpr Millis kLookUpTimeout = std::chrono::seconds(3);

void CheckCdi(const NodeResources& resources, pb::ProbeResult& result) {
  std::map<std::string, std::string> gpus;
  for (const pb::HostGpu& gpu : resources.gpus) {
    if (resources.host.vendor() == kNvidia && !gpu.is_missing()) gpus[gpu.about().uuid()] = gpu.cdi_name();
  }
  const auto edits = gpus.empty() ? ContainerEdits() : ReadCdiEdits(gpus);
  result.set_has_cdi_spec(edits.ok());
  if (!edits.ok()) result.set_cdi_trouble(Printable(edits.error().message));
}

void FindFasterInterface(const Config& config, const std::string& address, pb::ProbeResult& result) {
  constexpr uint64_t kMuchFaster = 2;
  result.set_data_interface(config.site.data_interface());
  const auto own = net::InterfaceOf(address);
  if (!own.ok() || !config.site.data_interface().empty() ||
      config.site.env().contains("NCCL_SOCKET_IFNAME") ||
      !supervisor::NcclSetting("/etc/nccl.conf", "NCCL_SOCKET_IFNAME").empty())
    return;
  const auto speed_of = [](const std::string& name) {
    return SysfsNumber(Format("/sys/class/net/{}/speed", name)).value_or(0);
  };
  result.set_used_mbit(speed_of(*own));
  for (const std::string& name : net::InterfacesWithAddress()) {
    // Bridges and the like, which claim any speed, have neither a device nor members.
    const bool is_real =
        Exists(Format("/sys/class/net/{}/device", name)) || Exists(Format("/sys/class/net/{}/bonding", name));
    const uint64_t speed = speed_of(name);
    if (!is_real || result.used_mbit() == 0 || speed < kMuchFaster * result.used_mbit() ||
        speed <= result.faster_mbit())
      continue;
    result.set_faster_interface(Printable(name));
    result.set_faster_mbit(speed);
  }
}

// "podman version 4.3.1".
std::string PodmanVersion() {
  const auto program = FindProgram("podman", Format("{}:/usr/local/sbin:/usr/sbin", kDefaultPath), "/");
  if (!program.ok()) return "";
  const auto said = RunAndCapture({*program, "--version"}, kLookUpTimeout);
  return said.ok() && said->exit_code == 0 ? Printable(Split(Trim(said->output), ' ').back()) : "unknown";
}

bool HasUserNamespaces() {
  return ReadControl("/proc/sys/user/max_user_namespaces") != "0" &&
         ReadControl("/proc/sys/kernel/unprivileged_userns_clone") != "0";
}

void ReadPortRanges(const Config& config, pb::ProbeResult& result) {
  result.mutable_job_ports()->set_first(config.ports.first);
  result.mutable_job_ports()->set_last(config.ports.last);
  const std::string text = ReadControl("/proc/sys/net/ipv4/ip_local_port_range");
  const auto ends = Split(text, '\t');
  result.mutable_ephemeral_ports()->set_first(static_cast<uint32_t>(ParseDigits(ends.front()).value_or(0)));
  result.mutable_ephemeral_ports()->set_last(static_cast<uint32_t>(ParseDigits(ends.back()).value_or(0)));
}

}  // namespace

void CheckSelf(const Config& config, const NodeResources& resources, const pb::ProbeOrder& exam,
               pb::ProbeResult& result) {
  for (const std::string& dir : {config.state_dir, config.cache_dir}) {
    if (dir != config.state_dir && IsWithin(dir, config.state_dir)) continue;
    const auto free = FreeBytes(dir);
    pb::ProbeResult::Disk& disk = *result.add_disks();
    disk.set_path(Printable(dir));
    disk.set_free_mib(free.ok() ? *free >> 20 : 0);
  }
  result.set_nvidia_cards(CountNvidiaCards());
  result.set_podman(PodmanVersion());
  result.set_driver(resources.host.driver());
  CheckCdi(resources, result);
  FindFasterInterface(config, exam.address(), result);
  result.set_has_user_namespaces(HasUserNamespaces());
  if (const auto bytes = LowMemoryLock()) result.set_low_memlock_bytes(*bytes);
  result.mutable_agent()->set_name(Printable(LookUpAccount(geteuid()).name));
  result.mutable_agent()->set_uid(geteuid());
  for (const std::string& user : exam.users()) {
    pb::ProbeResult::Account& account = *result.add_accounts();
    account.set_name(user);
    if (const auto found = FindAccount(user); found.ok()) account.set_uid(found->uid);
  }
  for (const std::string& path : exam.shared_paths()) {
    if (!IsDirectory(path)) result.add_missing_paths(path);
  }
  result.set_host_name(Printable(HostName()));
  // Within one machine no name is needed, and no name server is asked.
  if (!net::IsLoopback(exam.address())) {
    for (const std::string& address : net::AddressesOf(HostName(), kLookUpTimeout))
      result.add_host_addresses(address);
  }
  ReadPortRanges(config, result);
}

}  // namespace muster::agent
