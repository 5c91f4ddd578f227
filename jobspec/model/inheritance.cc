#include "jobspec/model/inheritance.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"

namespace muster::jobspec {
namespace {

constexpr auto kPrefixes = std::to_array<std::string_view>(
    {"MUSTER_", "SLURM_", "SLURMD_", "PET_", "TORCHELASTIC_", "OMPI_COMM_WORLD_", "OMPI_MCA_orte_",
     "OMPI_MCA_plm_rsh_", "PRTE_MCA_prte_", "PRTE_MCA_plm_ssh_", "PMI_", "PMIX_", "HYDRA_ENV",
     "HYDRA_HOST_FILE", "HYDRA_LAUNCHER"});

constexpr auto kNames = std::to_array<std::string_view>({"RANK",
                                                         "LOCAL_RANK",
                                                         "NODE_RANK",
                                                         "GROUP_RANK",
                                                         "ROLE_RANK",
                                                         "ROLE_NAME",
                                                         "WORLD_SIZE",
                                                         "LOCAL_WORLD_SIZE",
                                                         "GROUP_WORLD_SIZE",
                                                         "ROLE_WORLD_SIZE",
                                                         "MASTER_ADDR",
                                                         "MASTER_PORT",
                                                         "TF_CONFIG",
                                                         "CLUSTER_SPEC",
                                                         "JAX_COORDINATOR_ADDRESS",
                                                         "JAX_NUM_PROCESSES",
                                                         "JAX_PROCESS_ID",
                                                         "CUDA_VISIBLE_DEVICES",
                                                         "NVIDIA_VISIBLE_DEVICES",
                                                         "ROCR_VISIBLE_DEVICES",
                                                         "HIP_VISIBLE_DEVICES",
                                                         "GPU_DEVICE_ORDINAL",
                                                         "HOSTNAME",
                                                         "PWD",
                                                         "OLDPWD",
                                                         "SHLVL",
                                                         "_"});

bool IsUninheritable(std::string_view name) {
  // It lets `muster` inside a job find the same local cluster.
  if (name == "MUSTER_DIR") return false;
  return std::ranges::find(kNames, name) != kNames.end() ||
         std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace

void DropDefaulted(google::protobuf::Map<std::string, std::string>& environment) {
  if (const auto listed = environment.find("MUSTER_DEFAULTED"); listed != environment.end()) {
    const std::string defaults = listed->second;
    for (const std::string_view assignment : Split(defaults, ' ')) {
      const size_t equals = assignment.find('=');
      const auto found = environment.find(std::string(assignment.substr(0, equals)));
      if (found != environment.end() && found->second == assignment.substr(equals + 1)) {
        environment.erase(found);
      }
    }
  }
}

void DropUninheritable(pb::Payload& payload) {
  auto& environment = *payload.mutable_environment();
  DropDefaulted(environment);
  // The links of the job that the submitter is in.
  if (environment.contains("MUSTER_REPLICA_DIR")) {
    const std::string dir = environment.at("MUSTER_REPLICA_DIR");
    if (environment.contains("PATH"))
      environment["PATH"] = ReplaceAll(environment["PATH"], dir + "/bin:", "");
    if (environment.contains("BASH_ENV") && environment["BASH_ENV"].starts_with(dir + "/"))
      environment.erase("BASH_ENV");
  }
  // The way into the Ray cluster of that job.
  if (environment.contains("MUSTER_RAY_NODES")) {
    for (const char* name : {"RAY_ADDRESS", "RAY_AUTH_TOKEN_PATH"}) environment.erase(name);
  }
  if (environment.contains("TMPDIR") && environment["TMPDIR"] == TempDirOf(kSeenUserDir))
    environment.erase("TMPDIR");
  for (auto entry = environment.begin(); entry != environment.end();) {
    entry = IsUninheritable(entry->first) ? environment.erase(entry) : std::next(entry);
  }
}

}  // namespace muster::jobspec
