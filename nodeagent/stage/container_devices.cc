#include "nodeagent/stage/container_devices.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/os/files.h"
#include "nodeagent/contract/gpu_variables.h"

namespace muster::stage {
namespace {

// NVIDIA's spec leaves these out, or has only those that existed when it was made.
std::vector<std::string> FurtherNvidiaDevices() {
  std::vector<std::string> paths;
  for (const std::string& name : NamesIn("/dev")) {
    if (name.starts_with("nvidia-uvm") || name.starts_with("nvidia-fs") || name == "gdrdrv")
      paths.push_back("/dev/" + name);
  }
  // For NVLink between nodes, CUDA uses the lowest channel that it can open.
  const std::string dir = "/dev/nvidia-caps-imex-channels";
  std::vector<std::string> channels = NamesIn(dir);
  std::ranges::stable_sort(channels, {}, &std::string::size);
  const auto usable = std::ranges::find_if(
      channels, [&](const std::string& name) { return access(Resolve(dir, name).c_str(), R_OK) == 0; });
  if (usable != channels.end()) paths.push_back(Resolve(dir, *usable));
  return paths;
}

// The site's settings, and the files of topology that clouds provide.
std::vector<std::string> NcclFiles(const pb::SiteSettings& site) {
  std::vector<std::string> paths = {"/etc/nccl.conf", "/var/run/nvidia-topologyd/virtualTopology.xml"};
  for (const char* name : {"NCCL_CONF_FILE", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE"})
    paths.push_back(site.env().contains(name) ? site.env().at(name)
                                              : supervisor::NcclSetting(paths[0], name));
  std::erase_if(paths, [](const std::string& path) { return !path.starts_with('/') || !Exists(path); });
  return paths;
}

std::string JsonList(const std::vector<std::string>& texts) {
  std::vector<std::string> quoted(texts.size());
  std::ranges::transform(texts, quoted.begin(), YamlQuote);
  return "[" + Join(quoted, ", ") + "]";
}

}  // namespace

Result<agent::ContainerEdits> DeviceEditsFor(const pb::SupervisorPlan& plan) {
  agent::ContainerEdits edits;
  std::vector<std::string> devices(plan.site().devices().begin(), plan.site().devices().end());
  for (const std::string& device : devices) {
    if (!Exists(device))
      return Error{ErrorCode::kFailed, "its node lacks " + Quoted(device),
                   "correct `devices` in that node's agent.yaml"};
  }
  if (!NamesIn("/dev/infiniband").empty()) devices.emplace_back("/dev/infiniband");
  if (!plan.devices().empty()) {
    auto from_spec = agent::ReadCdiEdits({plan.devices().begin(), plan.devices().end()});
    if (!from_spec.ok()) return from_spec.error().At("its container cannot have GPUs");
    edits = std::move(*from_spec);
    std::ranges::move(FurtherNvidiaDevices(), std::back_inserter(devices));
  }
  for (const pb::GpuAccess::Gpu& gpu : plan.gpu_access().gpus()) {
    if (!gpu.device_file().empty()) devices.insert(devices.end(), {"/dev/kfd", gpu.device_file()});
  }
  for (const std::string& device : devices) edits.devices.try_emplace(device, device);
  if (plan.prepare().placement().gpus().empty()) return edits;
  for (const std::string& path : NcclFiles(plan.site())) {
    pb::Mount& mount = edits.mounts.emplace_back();
    mount.set_source(path);
    mount.set_target(path);
    mount.set_read_only(true);
  }
  return edits;
}

Status WriteHooks(const std::vector<agent::ContainerEdits::Hook>& hooks, const std::string& dir) {
  for (size_t at = 0; at < hooks.size(); ++at) {
    const agent::ContainerEdits::Hook& hook = hooks[at];
    MUSTER_TRY(WriteFile(
        Format("{}/{:04}.json", dir, at),
        Format(
            R"({{"version": "1.0.0", "when": {{"always": true}}, "stages": [{}], "hook": {{"path": {}, "args": {}, "env": {}}}}})",
            YamlQuote(hook.stage), YamlQuote(hook.path), JsonList(hook.args), JsonList(hook.env))));
  }
  return {};
}

}  // namespace muster::stage
