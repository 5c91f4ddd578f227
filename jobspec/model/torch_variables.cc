#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

using std::to_string;

// The replicas of all torch roles, seen from one of them.
struct TorchWorld {
  int master = -1;
  uint32_t nodes = 0;
  uint32_t workers = 0;
  uint32_t node_rank = 0;
  uint32_t first_worker = 0;
};

TorchWorld SurveyTorch(const Member& member) {
  TorchWorld world;
  int position = 0;
  for (const pb::RoleSpec& role : member.spec.roles()) {
    const int replicas = static_cast<int>(role.replicas());
    if (role.runtime() == "torch") {
      const uint32_t workers = role.starts_own_workers() ? std::max(role.gpus(), 1U) : role.procs();
      const auto before = static_cast<uint32_t>(std::clamp(member.position - position, 0, replicas));
      if (world.master < 0) world.master = position;
      world.nodes += role.replicas();
      world.workers += role.replicas() * workers;
      world.node_rank += before;
      world.first_worker += before * workers;
    }
    position += replicas;
  }
  return world;
}

// TORCHELASTIC_USE_AGENT_STORE stays unset: no launcher hosts the store, so rank 0 must.
void AddWorkerVariables(const Member& member, const TorchWorld& world, RuntimeVariables& out) {
  out.shared.insert({{"WORLD_SIZE", to_string(world.workers)},
                     {"LOCAL_WORLD_SIZE", to_string(out.per_process.size())},
                     {"GROUP_RANK", to_string(world.node_rank)},
                     {"GROUP_WORLD_SIZE", to_string(world.nodes)},
                     {"ROLE_NAME", "default"},
                     {"ROLE_WORLD_SIZE", to_string(world.workers)},
                     {"TORCHELASTIC_RUN_ID", to_string(member.job)},
                     {"TORCHELASTIC_RESTART_COUNT", to_string(member.attempt.number())},
                     {"TORCHELASTIC_MAX_RESTARTS", to_string(member.spec.max_restarts())}});
  for (size_t local = 0; local < out.per_process.size(); ++local) {
    const std::string rank = to_string(world.first_worker + local);
    out.per_process[local].insert({{"RANK", rank}, {"ROLE_RANK", rank}, {"LOCAL_RANK", to_string(local)}});
  }
}

// Kubeflow's operator counts replicas, and leaves the workers' own variables to torchrun.
void AddPyTorchJobVariables(const pb::Manifest& manifest, const TorchWorld& world, RuntimeVariables& out) {
  Variables& shared = out.shared;
  const std::string procs = manifest.procs_per_node().empty() ? "auto" : manifest.procs_per_node();
  shared["PET_NPROC_PER_NODE"] = procs;
  shared["MASTER_ADDR"] = shared["PET_MASTER_ADDR"];
  shared["MASTER_PORT"] = shared["PET_MASTER_PORT"];
  shared["RANK"] = to_string(world.node_rank);
  shared["WORLD_SIZE"] = to_string(world.nodes * ParseDigits(procs).value_or(1));
  if (!manifest.elastic()) return;
  shared["PET_RDZV_BACKEND"] = "c10d";
  shared["PET_RDZV_ENDPOINT"] = HostAndPort(shared["MASTER_ADDR"], shared["MASTER_PORT"]);
  // Left alone, it decides by the host's name.
  shared["PET_RDZV_CONF"] = Format("{}is_host={:d}", manifest.rendezvous_settings(), world.node_rank == 0);
}

}  // namespace

uint32_t TorchPorts(const Member& member) { return SurveyTorch(member).master == member.position ? 1 : 0; }

void AddTorchVariables(const Member& member, RuntimeVariables& out) {
  const TorchWorld world = SurveyTorch(member);
  const pb::Replica& master = member.attempt.replicas(world.master);
  const pb::Replica& replica = member.attempt.replicas(member.position);
  const pb::RoleSpec& role = RoleOf(member.spec, replica);
  const auto add_meeting_place = [&](const std::string& prefix) {
    out.shared.insert({{prefix + "MASTER_ADDR", master.address()},
                       {prefix + "MASTER_PORT", to_string(master.ports(0))},
                       {prefix + "NODE_RANK", to_string(world.node_rank)}});
  };
  add_meeting_place("PET_");
  out.shared.insert({{"PET_NNODES", to_string(world.nodes)}, {"PET_LOCAL_ADDR", replica.address()}});
  out.defaults.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  const pb::Manifest& manifest = member.spec.manifest();
  if (manifest.kind() == "PyTorchJob") return AddPyTorchJobVariables(manifest, world, out);
  if (manifest.kind() == "TrainJob") {
    const std::string& asked = manifest.procs_per_node();
    const bool by_cpus = asked == "cpu" || ((asked.empty() || asked == "auto") && role.gpus() == 0);
    const std::string procs = by_cpus ? to_string(replica.cpus()) : asked;
    out.shared["PET_NPROC_PER_NODE"] = procs.empty() ? "auto" : procs;
    if (const auto count = ParseDigits(procs))
      out.defaults["OMP_NUM_THREADS"] =
          to_string(std::max<uint64_t>(replica.cpus() / std::max<uint64_t>(*count, 1), 1));
    return;
  }
  add_meeting_place("");
  out.shared["PET_NPROC_PER_NODE"] = to_string(std::max(role.gpus(), 1U));
  if (!role.starts_own_workers()) AddWorkerVariables(member, world, out);
}

}  // namespace muster::jobspec
