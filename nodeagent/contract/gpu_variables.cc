#include "nodeagent/contract/gpu_variables.h"

#include <fcntl.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::supervisor {

void NumberGpus(const pb::SupervisorPlan& plan, bool in_container, Environment& environment) {
  const auto visible = environment.find("CUDA_VISIBLE_DEVICES");
  // The plan of an earlier release has no numbers.
  if (visible == environment.end() || !plan.has_gpu_access()) return;
  const pb::GpuAccess& access = plan.gpu_access();
  const std::string& uuids = environment["MUSTER_GPU_UUIDS"] = visible->second;
  std::vector<std::string> numbers;
  std::vector<std::string> positions;
  uint64_t memory_mib = 0;
  for (const std::string_view uuid : Split(uuids, ',')) {
    const auto gpu = std::ranges::find(access.gpus(), uuid, &pb::GpuAccess::Gpu::uuid);
    if (gpu == access.gpus().end()) continue;
    positions.push_back(std::to_string(numbers.size()));
    numbers.push_back(in_container ? gpu->number_in_container() : gpu->number());
    memory_mib = gpu->memory_mib();
  }
  if (access.vendor() == "amd") {
    // HIP reads CUDA_VISIBLE_DEVICES too, and counts there among the GPUs that ROCr has left.
    environment["ROCR_VISIBLE_DEVICES"] = Join(numbers, ",");
    visible->second = Join(positions, ",");
  } else {
    visible->second = Join(numbers, ",");
    if (!numbers.empty()) environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  const double share = plan.prepare().placement().gpu_share();
  if (share == 0 || numbers.empty()) return;
  environment["MUSTER_GPU_SHARE"] = Format("{}", share);
  if (memory_mib == 0) return;
  environment["MUSTER_GPU_MEMORY_MIB"] =
      std::to_string(static_cast<uint64_t>(share * static_cast<double>(memory_mib)));
}

void AddGpuDefaults(const pb::SupervisorPlan& plan, size_t processes, Environment& defaults) {
  if (const std::string& interfaces = plan.site().data_interface(); !interfaces.empty()) {
    // The scheduler leaves out a default for what the user has set with --env.
    if (defaults.contains("GLOO_SOCKET_IFNAME")) defaults["GLOO_SOCKET_IFNAME"] = interfaces;
    if (defaults.contains("NCCL_SOCKET_IFNAME")) defaults["NCCL_SOCKET_IFNAME"] = "=" + interfaces;
  }
  const double share = plan.prepare().placement().gpu_share();
  if (share == 0) return;
  const std::string fraction = Format("{:.4g}", share / static_cast<double>(std::max<size_t>(processes, 1)));
  // PyTorch before 2.10 would refuse this key in PYTORCH_CUDA_ALLOC_CONF.
  defaults.insert({{"PYTORCH_ALLOC_CONF", "per_process_memory_fraction:" + fraction},
                   {"XLA_PYTHON_CLIENT_MEM_FRACTION", fraction},
                   {"XLA_PYTHON_CLIENT_PREALLOCATE", "false"},
                   {"TF_FORCE_GPU_ALLOW_GROWTH", "true"}});
}

std::string NcclSetting(const std::string& file, std::string_view name) {
  const auto opened = Open(file, O_RDONLY | O_NONBLOCK);
  const auto text = opened.ok() ? ReadAt(opened->get(), 0, 65536) : opened.error();
  if (!text.ok()) return "";
  for (const std::string_view line : Split(*text, '\n')) {
    if (line.starts_with(name) && line.substr(name.size()).starts_with('='))
      return std::string(Trim(line.substr(name.size() + 1)));
  }
  return "";
}

void YieldToNcclFiles(Environment& environment) {
  constexpr const char* kName = "NCCL_SOCKET_IFNAME";
  const auto value_of = [&](const char* name) {
    return environment.contains(name) ? environment.at(name) : "";
  };
  const std::string defaulted = value_of("MUSTER_DEFAULTED");
  // A job without GPUs is not to wait for a home directory on a file server.
  if (value_of("MUSTER_GPU_UUIDS").empty() ||
      std::ranges::count(Split(defaulted, ' '), Format("{}={}", kName, value_of(kName))) == 0)
    return;
  const std::string own =
      value_of("NCCL_CONF_FILE").empty() ? value_of("HOME") + "/.nccl.conf" : value_of("NCCL_CONF_FILE");
  if (!NcclSetting(own, kName).empty() || !NcclSetting("/etc/nccl.conf", kName).empty())
    environment.erase(kName);
}

}  // namespace muster::supervisor
