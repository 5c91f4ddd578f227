#include "nodeagent/launch/gpu_plan.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "nodeagent/gpus/accelerator.h"

namespace muster::agent {
namespace {

bool IsGiven(const pb::SupervisorPlan& plan, const pb::Gpu& gpu) {
  return std::ranges::count(plan.prepare().placement().gpus(), gpu.uuid()) != 0;
}

void AddGroupOf(const std::string& device_file, pb::GpuAccess& access) {
  struct stat status{};
  if (stat(device_file.c_str(), &status) == 0 && status.st_gid != 0 &&
      std::ranges::count(access.groups(), status.st_gid) == 0)
    access.add_groups(status.st_gid);
}

}  // namespace

void DenyOtherGpus(const NodeResources& resources, pb::SupervisorPlan& plan) {
  // The last two minor numbers are those of nvidia-modeset and nvidiactl.
  constexpr uint32_t kNvidiaCardMinors = 254;
  const pb::GpuListing& host = resources.host;
  std::set<uint32_t> denied(host.other_minors().begin(), host.other_minors().end());
  // Also those of cards that could not be listed, which may keep CUDA from starting.
  for (uint32_t minor = 0; host.vendor() == kNvidia && minor < kNvidiaCardMinors; ++minor)
    denied.insert(minor);
  for (const pb::HostGpu& gpu : host.gpus()) {
    if (gpu.has_minor()) denied.insert(gpu.minor());
  }
  for (const pb::HostGpu& gpu : resources.gpus) {
    // Under WSL, which has no such files, a GPU has no minor number.
    if (IsGiven(plan, gpu.about())) gpu.has_minor() ? void(denied.erase(gpu.minor())) : denied.clear();
  }
  pb::Confinement& confinement = *plan.mutable_confinement();
  (host.vendor() == kAmd ? confinement.mutable_denied_render_nodes() : confinement.mutable_denied_gpus())
      ->Assign(denied.begin(), denied.end());
}

// CUDA and ROCm count only the GPUs that a process can open, in the host's order. No number stands for a MIG
// device.
Status PlanGpuAccess(const NodeResources& resources,
                     const std::function<std::string(const std::string&)>& number_of,
                     pb::SupervisorPlan& plan) {
  pb::GpuAccess& access = *plan.mutable_gpu_access();
  access.set_vendor(resources.host.vendor());
  const bool is_confined = plan.confinement().root().dirs().contains("devices");
  const bool has_slice = std::ranges::any_of(
      resources.inventory.gpus(), [&](const pb::Gpu& gpu) { return gpu.slice() && IsGiven(plan, gpu); });
  for (const pb::Gpu& gpu : resources.inventory.gpus()) {
    if (!IsGiven(plan, gpu)) continue;
    const std::string position = std::to_string(access.gpus_size());
    pb::GpuAccess::Gpu& given = *access.add_gpus();
    given.set_uuid(gpu.uuid());
    given.set_memory_mib(gpu.memory_mib());
    given.set_number_in_container(has_slice ? gpu.uuid() : position);
    if (gpu.simulated()) {
      // It must not have the number of a real GPU.
      given.set_number(
          std::to_string(gpu.index() + (resources.host.gpus().empty() ? 0 : resources.first_gpu)));
      continue;
    }
    const pb::HostGpu& real = resources.gpus.at(gpu.index());
    given.set_number(has_slice || (is_confined && real.has_minor()) ? given.number_in_container()
                                                                    : number_of(gpu.uuid()));
    if (access.vendor() == kAmd) {
      given.set_device_file(Format("/dev/dri/renderD{}", real.minor()));
      for (const std::string& file : {given.device_file(), std::string("/dev/kfd")}) AddGroupOf(file, access);
    } else {
      (*plan.mutable_devices())[gpu.uuid()] = real.cdi_name();
    }
  }
  if (access.gpus_size() == plan.prepare().placement().gpus_size()) return {};
  return Error{ErrorCode::kFailed, "one of its GPUs is no longer there"};
}

}  // namespace muster::agent
