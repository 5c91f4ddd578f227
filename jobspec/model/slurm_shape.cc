#include "jobspec/model/slurm_shape.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"

namespace muster::jobspec {
namespace {

uint32_t DivideUp(uint32_t total, uint32_t each) { return (total + each - 1) / each; }

// The first nodes get what is over.
uint32_t Share(uint32_t total, uint32_t nodes, uint32_t node) {
  return total / nodes + (node < total % nodes ? 1 : 0);
}

// 0 if that depends on the nodes.
uint32_t TotalTasks(const pb::SlurmSpec& slurm) {
  if (slurm.tasks() > 0) return slurm.tasks();
  if (slurm.gpus_per_task() > 0) return slurm.gpus() / slurm.gpus_per_task();
  return slurm.gpus() * slurm.tasks_per_gpu();
}

uint32_t TasksOn(const pb::SlurmSpec& slurm, uint32_t nodes, uint32_t node) {
  if (const uint32_t total = TotalTasks(slurm); total > 0) return Share(total, nodes, node);
  if (slurm.tasks_per_node() > 0) return slurm.tasks_per_node();
  return std::max(slurm.tasks_per_gpu() * slurm.gpus_per_node(), 1U);
}

void SetNeeds(const pb::SlurmSpec& slurm, uint32_t nodes, uint32_t node, pb::RoleSpec& role) {
  role.set_tasks(TasksOn(slurm, nodes, node));
  role.set_gpus(std::max({slurm.gpus_per_node(), slurm.gpus_per_task() * role.tasks(),
                          slurm.gpus_per_task() > 0 ? 0 : Share(slurm.gpus(), nodes, node)}));
  const uint32_t for_tasks = std::max(slurm.cpus_per_task(), 1U) * (slurm.overcommit() ? 1 : role.tasks());
  role.set_cpus(std::max({for_tasks, slurm.cpus_per_gpu() * role.gpus(), slurm.cpus_per_node()}));
  role.set_memory_mib(std::max({slurm.memory_mib(), slurm.memory_per_cpu_mib() * role.cpus(),
                                slurm.memory_per_gpu_mib() * role.gpus()}));
  role.set_all_memory(slurm.has_memory_mib() && slurm.memory_mib() == 0);
  role.set_all_gpus(role.exclusive());
}

}  // namespace

Status CheckSlurmSpec(const pb::SlurmSpec& slurm) {
  if (std::max(slurm.min_nodes(), slurm.max_nodes()) > kMaxReplicas ||
      (slurm.max_nodes() < slurm.min_nodes()) ||
      std::max({slurm.tasks(), slurm.gpus(), slurm.shards()}) > kMaxProcesses ||
      std::max({slurm.tasks_per_node(), slurm.tasks_per_gpu(), slurm.gpus_per_node(),
                slurm.gpus_per_task()}) > kMaxGpus ||
      std::max({slurm.cpus_per_task(), slurm.cpus_per_gpu(), slurm.cpus_per_node()}) > kMaxCpus ||
      std::max({slurm.memory_per_cpu_mib(), slurm.memory_per_gpu_mib()}) > kMaxMemoryMib) {
    return Invalid("its nodes, tasks, CPUs, memory or GPUs are over the limits");
  }
  const uint32_t tasks = TotalTasks(slurm);
  if (slurm.max_nodes() > 0 && slurm.tasks_per_node() > 0 &&
      tasks > slurm.max_nodes() * slurm.tasks_per_node()) {
    return Invalid(Format("{} do not fit on {} with {} each", Count(tasks, "task"),
                          Count(slurm.max_nodes(), "node"), slurm.tasks_per_node()),
                   "drop one of --ntasks, --nodes and --ntasks-per-node");
  }
  if (slurm.gpus() > 0 && slurm.gpus() < NodesFor(slurm).fewest) {
    return Invalid(Format("--gpus is for the whole job, and {} is less than one for each node", slurm.gpus()),
                   "use --gpus-per-node");
  }
  for (const std::string& pattern : {slurm.output(), slurm.error(), slurm.input()})
    MUSTER_TRY(CheckText(pattern, kMaxPathBytes));
  for (const std::string& text : {slurm.name(), slurm.account(), slurm.comment(), slurm.open_mode(),
                                  slurm.partition(), slurm.qos(), slurm.wckey(), slurm.licenses()})
    MUSTER_TRY(CheckText(text, kMaxPathBytes));
  for (const auto& [name, value] : slurm.variables()) {
    if (!name.starts_with("SLURM_")) return Invalid(Quoted(name) + " is not a variable of Slurm's");
    MUSTER_TRY(CheckVariable(name, value));
  }
  return {};
}

NodeRange NodesFor(const pb::SlurmSpec& slurm) {
  const uint32_t tasks = TotalTasks(slurm);
  uint32_t needed = 1;
  if (tasks > 0 && slurm.tasks_per_node() > 0) needed = DivideUp(tasks, slurm.tasks_per_node());
  if (slurm.gpus() > 0 && slurm.gpus_per_node() > 0)
    needed = std::max(needed, DivideUp(slurm.gpus(), slurm.gpus_per_node()));
  uint32_t most = slurm.max_nodes();
  if (most == 0)
    most = slurm.tasks_per_node() > 0 && slurm.gpus() == 0
               ? needed
               : std::max({needed, tasks, slurm.gpus_per_node() > 0 ? 0 : slurm.gpus()});
  // No node goes without a task.
  most = std::min({most, tasks > 0 ? tasks : most, kMaxReplicas});
  return {std::min(std::max(slurm.min_nodes(), needed), most), most};
}

std::string SlurmRoleName(int index) {
  return std::string(kDefaultRole) + (index == 0 ? "" : std::to_string(index + 1));
}

void ApplyShards(pb::JobSpec& spec, uint32_t shards_per_gpu) {
  const uint32_t shards = spec.slurm().shards();
  if (shards == 0) return;
  spec.mutable_slurm()->set_gpus_per_node(DivideUp(shards, shards_per_gpu));
  for (pb::RoleSpec& role : *spec.mutable_roles())
    role.set_gpu_share(
        shards < shards_per_gpu && !role.exclusive() ? InGpus(kWholeGpu * shards / shards_per_gpu) : 0);
}

void ShapeSlurmJob(pb::JobSpec& spec, uint32_t nodes) {
  pb::RoleSpec model = spec.roles(0);
  model.set_spread(true);
  model.set_procs(1);
  model.set_starts_own_workers(false);
  model.set_replicas(0);
  spec.clear_roles();
  for (uint32_t node = 0; node < nodes; ++node) {
    SetNeeds(spec.slurm(), nodes, node, model);
    if (node == 0 || spec.roles().rbegin()->tasks() != model.tasks() ||
        spec.roles().rbegin()->gpus() != model.gpus()) {
      model.set_name(SlurmRoleName(spec.roles_size()));
      *spec.add_roles() = model;
    }
    pb::RoleSpec& role = *spec.mutable_roles()->rbegin();
    role.set_replicas(role.replicas() + 1);
  }
}

}  // namespace muster::jobspec
