// Vertex AI's CustomJob.
#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/formats/manifests/kinds.h"
#include "jobspec/formats/manifests/pod.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

struct Family {
  std::string_view prefix;
  // For each of the number that ends the type's name: CPUs, or in those with a "g", GPUs.
  uint32_t cpus;
  double memory_gib;
};

// The first that matches counts. A prefix that starts with a dash is of any series.
constexpr auto kFamilies = std::to_array<Family>({{"n1-standard-", 1, 3.75},
                                                  {"n1-highmem-", 1, 6.5},
                                                  {"n1-highcpu-", 1, 0.9},
                                                  {"a2-highgpu-", 12, 85},
                                                  {"a2-ultragpu-", 12, 170},
                                                  {"a2-megagpu-", 6, 85},
                                                  {"a3-highgpu-", 26, 234},
                                                  {"a3-megagpu-", 26, 234},
                                                  {"-standard-", 1, 4},
                                                  {"-highmem-", 1, 8},
                                                  {"-highcpu-", 1, 1}});

void ReadMachineType(const Field& field, pb::RoleSpec& role) {
  const std::string type = Lower(field.Text());
  if (type.find("tpu") != std::string::npos || type.starts_with("ct"))
    return field.Block("there are no TPUs here", "ask for GPUs");
  for (const Family& family : kFamilies) {
    const size_t at = type.find(family.prefix);
    if (at == std::string::npos) continue;
    const std::string size = type.substr(at + family.prefix.size());
    const uint64_t count =
        ParseDigits(size.ends_with('g') ? size.substr(0, size.size() - 1) : size).value_or(0);
    if (count == 0 || count > kMaxGpus) break;
    role.set_cpus(static_cast<uint32_t>(count) * family.cpus);
    role.set_memory_mib(std::llround(static_cast<double>(count) * family.memory_gib * 1024));
    if (size.ends_with('g')) role.set_gpus(static_cast<uint32_t>(count));
    return;
  }
  if (field)
    field.reading().Warn("the size of the machine type " + Quoted(type) +
                         " is not known; pass --cpus and --mem");
}

void ReadAccelerators(const Field& machine, pb::RoleSpec& role) {
  role.set_gpus(machine["acceleratorCount"].Count(role.gpus(), kMaxGpus));
  const Field field = machine["acceleratorType"];
  const std::string name = Lower(field.Text());
  if (name.starts_with("tpu")) return field.Block("there are no TPUs here", "ask for GPUs");
  if (role.gpus() == 0 || name.empty() || name.ends_with("unspecified")) return;
  if (!name.starts_with("nvidia_"))
    return field.Block("that is none of NVIDIA's GPUs", "name one of those, or pass --gpus TYPE:N");
  // NVIDIA_TESLA_T4, NVIDIA_A100_80GB.
  const std::string model = ReplaceAll(ReplaceAll(name, "nvidia_", ""), "tesla_", "");
  const std::string type = model.substr(0, model.find('_'));
  const auto is_it = [&](const pb::Accelerator& accelerator) {
    return MatchesGpuType(accelerator.model(), type);
  };
  const pb::Site* site = machine.reading().submitter().site();
  if (site == nullptr || std::ranges::any_of(site->accelerators(), is_it)) return role.set_gpu_type(type);
  machine.reading().Warn("there is no " + Quoted(field.Text()) + " here, so any GPU will do");
  // Its image is built for CUDA.
  const auto is_amd = [](const pb::Accelerator& accelerator) {
    return MatchesGpuType(accelerator.model(), "amd");
  };
  if (std::ranges::any_of(site->accelerators(), is_amd)) role.set_gpu_type("nvidia");
}

void ReadPackage(const Field& package, Pod& pod) {
  pod.ReadImage(package["executorImageUri"]);
  pod.ReadProgram(package);
  if (!package["pythonModule"]) package.Fail(Invalid("there is no pythonModule"));
  pod.command() = {"python3", "-m", package["pythonModule"].Text()};
  const Field uris = package["packageUris"];
  for (const std::string& uri : uris.Texts()) {
    const std::string path = pod.MapBuckets(uri, uris);
    if (path.starts_with("gs://"))
      uris.Block("pip cannot read " + Quoted(uri), "set buckets_dir in the scheduler's configuration");
    package.reading().Set("package", path, uris);
  }
}

void SetOutputDirs(const Field& prefix, Pod& pod) {
  if (!prefix) return;
  const std::string base = pod.MapBuckets(prefix.Text(), prefix);
  if (!base.starts_with('/')) {
    return prefix.reading().Warn("outputs go to the job's own directories, not to " + Quoted(base) +
                                 "; `muster pull` fetches them");
  }
  for (const auto& [variable, below] : {std::pair("AIP_MODEL_DIR", "model"),
                                        {"AIP_CHECKPOINT_DIR", "checkpoints"},
                                        {"AIP_TENSORBOARD_LOG_DIR", "logs"}}) {
    (*pod.role().mutable_env())[variable] = Resolve(Normalize(base), below) + "/";
    pod.role().add_make_dirs(Resolve(Normalize(base), below));
  }
  if (!pod.has_image() || base != prefix.Text()) return;
  pb::Mount& mount = *pod.role().add_mounts();
  mount.set_source(Normalize(base));
  mount.set_target(mount.source());
}

void ReadPool(const Field& pool, size_t position, const Field& spec) {
  const Field container = pool["containerSpec"];
  if (container["imageUri"].Text().find("/reductionserver") != std::string::npos) {
    pool.Skip();
    pool.reading().Set("reducers", pool["replicaCount"].Text("1"), pool["replicaCount"]);
    return pool.reading().Warn(
        "the reduction pool runs Muster's reducers, which stay idle unless the script calls "
        "muster.use_reducers(model)");
  }
  Pod pod(Format("workerpool{}", position), pool);
  pb::RoleSpec& role = pod.role();

  role.set_leader(position == 0);
  role.set_service(position >= 2);
  role.set_restart_on("signal");
  SetReplicas(pod, pool["replicaCount"], 1);
  if (position == 0 && role.replicas() > 1)
    pool["replicaCount"].Fail(Invalid("the first pool has one replica", "put the others in a second"));
  ReadMachineType(pool["machineSpec"]["machineType"], role);
  ReadAccelerators(pool["machineSpec"], role);
  pod.ReadImage(container["imageUri"]);
  pod.ReadProgram(container);
  if (const Field package = pool["pythonPackageSpec"]) ReadPackage(package, pod);
  if (!container && !pool["pythonPackageSpec"])
    pool.Fail(Invalid("it has neither containerSpec nor pythonPackageSpec"));
  if (const Field mounts = pool["nfsMounts"])
    mounts.Block("Muster mounts no file servers", "mount it on the nodes, and pass --mount");
  // A program may name /gcs by itself.
  pod.MountBuckets();
  SetOutputDirs(spec["baseOutputDirectory"]["outputUriPrefix"], pod);
  pod.Finish();
}

}  // namespace

void ReadVertexJob(const Field& spec) {
  constexpr uint32_t kRetries = 3;
  constexpr size_t kMostPools = 4;
  Reading& reading = spec.reading();
  reading.Set("runtime", "vertex", spec);
  const Field list = spec["workerPoolSpecs"];
  const std::vector<Field> pools = list.Items();
  if (pools.empty() || !pools[0] || pools.size() > kMostPools)
    return list.Fail(Invalid("there must be one to four pools, and the first is needed"));
  for (size_t position = 0; position < pools.size(); ++position) {
    if (position > 0 && pools[position]["replicaCount"].Count(1, kMaxReplicas) == 0) {
      pools[position].Skip();
    } else if (pools[position]) {
      ReadPool(pools[position], position, spec);
    }
  }
  const Field scheduling = spec["scheduling"];
  const Field timeout = scheduling["timeout"];
  reading.Set("time", timeout.is_mapping() ? timeout["seconds"].Text() + "s" : timeout.Text("7d"), timeout);
  // Muster always restarts the whole gang.
  scheduling["restartJobOnWorkerRestart"].Skip();
  const bool retries = !scheduling["disableRetries"].Flag();
  pb::JobSpec& job = reading.draft().base;
  job.set_max_restarts(retries ? kRetries : 0);
  job.set_on_node_lost(retries ? "restart" : "fail");
  // Beside parameter servers, workers serve until they are stopped.
  if (std::ranges::count(reading.draft().roles, "workerpool2", &RoleDraft::name) == 0)
    job.set_linger_s(kLingerSeconds);
}

}  // namespace muster::jobspec
