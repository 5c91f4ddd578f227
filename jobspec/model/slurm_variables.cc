#include "jobspec/model/slurm_variables.h"

#include <algorithm>
#include <numeric>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/slurm_components.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

using std::to_string;

// "2(x3),1".
std::string Runs(const std::vector<uint32_t>& counts) {
  std::vector<std::string> runs;
  for (size_t first = 0, end = 0; first < counts.size(); first = end) {
    while (end < counts.size() && counts[end] == counts[first]) ++end;
    runs.push_back(to_string(counts[first]) + (end - first > 1 ? Format("(x{})", end - first) : ""));
  }
  return Join(runs, ",");
}

std::string JoinNumbers(const auto& numbers) {
  std::string text;
  for (const uint32_t number : numbers) text += (text.empty() ? "" : ",") + to_string(number);
  return text;
}

void AddIfAsked(Variables& variables, const std::string& name, uint64_t value) {
  if (value > 0) variables[name] = to_string(value);
}

void AddArray(const Member& member, Variables& variables) {
  const std::vector<uint32_t> indices = ParseArray(member.spec.array())->indices;
  const uint32_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const bool is_even = std::ranges::adjacent_find(
                           indices, [&](uint32_t a, uint32_t b) { return b - a != step; }) == indices.end();
  variables.insert({{"SLURM_ARRAY_JOB_ID", to_string(member.array)},
                    {"SLURM_ARRAY_TASK_ID", to_string(member.array_index)},
                    {"SLURM_ARRAY_TASK_COUNT", to_string(indices.size())},
                    {"SLURM_ARRAY_TASK_MIN", to_string(indices.front())},
                    {"SLURM_ARRAY_TASK_MAX", to_string(indices.back())},
                    {"SLURM_ARRAY_TASK_STEP", to_string(is_even ? step : 1)}});
}

void AddNode(const pb::Replica& replica, uint32_t cpus, int gpus, Variables& variables) {
  variables["SLURMD_NODENAME"] = replica.host();
  variables["SLURM_CPUS_ON_NODE"] = to_string(cpus);
  AddIfAsked(variables, "SLURM_GPUS_ON_NODE", gpus);
}

// The nodes of these components, as if they were one.
void AddNodes(const Member& member, std::span<const SlurmComponent> components, Variables& variables) {
  std::vector<std::string> hosts;
  std::vector<uint32_t> tasks;
  std::vector<uint32_t> cpus;
  for (const SlurmComponent& component : components) {
    for (int position = component.first; position < component.end; ++position) {
      const pb::Replica& replica = member.attempt.replicas(position);
      hosts.push_back(replica.host());
      tasks.push_back(SlotsOf(RoleOf(member.spec, replica)));
      cpus.push_back(replica.cpus());
    }
  }
  variables["SLURM_JOB_NODELIST"] = variables["SLURM_NODELIST"] = CompressHostList(hosts);
  variables["SLURM_JOB_NUM_NODES"] = variables["SLURM_NNODES"] = to_string(hosts.size());
  variables["SLURM_TASKS_PER_NODE"] = Runs(tasks);
  variables["SLURM_JOB_CPUS_PER_NODE"] = Runs(cpus);
  const pb::SlurmSpec& slurm = components[0].slurm;
  if (slurm.tasks() > 0 || slurm.tasks_per_node() > 0 || slurm.tasks_per_gpu() > 0 ||
      (slurm.gpus() > 0 && slurm.gpus_per_task() > 0))
    variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] =
        to_string(std::reduce(tasks.begin(), tasks.end()));
}

// The variables in which the components of a heterogeneous job may differ.
Variables ComponentVariables(const Member& member, const SlurmComponent& component) {
  const pb::SlurmSpec& slurm = component.slurm;
  Variables variables(slurm.variables().begin(), slurm.variables().end());
  AddNodes(member, {&component, 1}, variables);
  variables.insert({{"SLURM_JOB_NAME", slurm.name().empty() ? member.spec.name() : slurm.name()},
                    {"SLURM_JOB_PARTITION", member.spec.queue()}});
  AddIfAsked(variables, "SLURM_NTASKS_PER_NODE", slurm.tasks_per_node());
  AddIfAsked(variables, "SLURM_NTASKS_PER_GPU", slurm.tasks_per_gpu());
  AddIfAsked(variables, "SLURM_CPUS_PER_TASK", slurm.cpus_per_task());
  AddIfAsked(variables, "SLURM_CPUS_PER_GPU", slurm.cpus_per_gpu());
  AddIfAsked(variables, "SLURM_MEM_PER_NODE", slurm.memory_mib());
  AddIfAsked(variables, "SLURM_MEM_PER_CPU", slurm.memory_per_cpu_mib());
  AddIfAsked(variables, "SLURM_MEM_PER_GPU", slurm.memory_per_gpu_mib());
  AddIfAsked(variables, "SLURM_SHARDS_ON_NODE", slurm.shards());
  AddIfAsked(variables, "SLURM_OVERCOMMIT", slurm.overcommit() ? 1 : 0);
  std::vector<std::string> per_task;
  if (slurm.cpus_per_task() > 0) per_task.push_back(Format("cpu={}", slurm.cpus_per_task()));
  if (slurm.gpus_per_task() > 0) per_task.push_back(Format("gres/gpu={}", slurm.gpus_per_task()));
  if (!per_task.empty()) variables["SLURM_TRES_PER_TASK"] = Join(per_task, ",");
  return variables;
}

void AddGroups(const Member& member, std::span<const SlurmComponent> components, Variables& variables) {
  variables["SLURM_HET_SIZE"] = to_string(components.size());
  for (size_t group = 0; group < components.size(); ++group) {
    Variables own = ComponentVariables(member, components[group]);
    own["SLURM_JOB_ID"] = to_string(member.job + group);
    for (const char* same : {"SLURM_NODELIST", "SLURM_NNODES", "SLURM_SUBMIT_DIR", "SLURM_SUBMIT_HOST"})
      own.erase(same);
    for (const auto& [name, value] : own) variables[Format("{}{}{}", name, kGroupSuffix, group)] = value;
  }
}

// A step takes its job for the components that it runs in.
void AddComponentsOfStep(const Member& member, const pb::Step& step, Variables& variables) {
  std::vector<SlurmComponent> used;
  for (const SlurmComponent& component : ComponentsOf(member.spec)) {
    const auto is_in_it = [&](const pb::Step::Part& part) {
      return component.Has(static_cast<int>(part.position()));
    };
    if (std::ranges::any_of(step.parts(), is_in_it)) used.push_back(component);
  }
  AddNodes(member, used, variables);
}

}  // namespace

Variables SlurmJobVariables(const Member& member) {
  const pb::SlurmSpec& slurm = member.spec.slurm();
  const std::vector<SlurmComponent> components = ComponentsOf(member.spec);
  Variables variables = ComponentVariables(
      member, *std::ranges::find_if(components,
                                    [&](const SlurmComponent& each) { return each.Has(member.position); }));
  if (components.size() > 1) AddGroups(member, components, variables);
  const int64_t start = member.attempt.steps(0).started_at().seconds();
  variables.insert({{"SLURM_JOB_ID", to_string(member.job)},
                    {"SLURM_JOBID", to_string(member.job)},
                    {"SLURM_JOB_USER", std::string(member.user)},
                    {"SLURM_CLUSTER_NAME", std::string(kSlurmClusterName)},
                    {"SLURM_JOB_START_TIME", to_string(start)}});
  if (!slurm.qos().empty()) variables["SLURM_JOB_QOS"] = slurm.qos();
  if (!member.spec.dependency().empty()) variables["SLURM_JOB_DEPENDENCY"] = member.spec.dependency();
  if (member.spec.time_limit_s() > 0)
    variables["SLURM_JOB_END_TIME"] = to_string(start + member.spec.time_limit_s());
  if (!member.spec.reservation().empty()) variables["SLURM_JOB_RESERVATION"] = member.spec.reservation();
  if (!slurm.account().empty() || member.spec.project() != "default")
    variables["SLURM_JOB_ACCOUNT"] = slurm.account().empty() ? member.spec.project() : slurm.account();
  if (!slurm.open_mode().empty()) variables["SLURM_OPEN_MODE"] = slurm.open_mode().substr(0, 1);
  AddIfAsked(variables, "SLURM_RESTART_COUNT", member.attempt.number());
  if (member.array != 0) AddArray(member, variables);
  return variables;
}

void AddScriptVariables(const Member& member, RuntimeVariables& out) {
  const pb::Replica& replica = member.attempt.replicas(member.position);
  out.shared.merge(SlurmJobVariables(member));
  AddNode(replica, replica.cpus(), replica.gpus_size(), out.shared);
  if (!replica.gpus().empty()) out.shared["SLURM_JOB_GPUS"] = JoinNumbers(replica.gpu_indices());
  out.shared.insert({{"SLURM_PROCID", "0"},
                     {"SLURM_LOCALID", "0"},
                     {"SLURM_GTIDS", "0"},
                     {"SLURM_NODEID", to_string(member.position)}});
}

void AddTaskVariables(const Member& member, const pb::Step& step, RuntimeVariables& out) {
  std::vector<std::string> hosts;
  std::vector<uint32_t> tasks;
  for (const pb::Step::Part& part : step.parts()) {
    hosts.push_back(member.attempt.replicas(static_cast<int>(part.position())).host());
    tasks.push_back(part.ranks_size());
  }
  const pb::Replica& replica = member.attempt.replicas(member.position);
  const auto part = std::ranges::find(step.parts(), member.position, &pb::Step::Part::position);
  const pb::StepShape& shape = ShapeOf(step, *part);
  const auto& gpus = part->gpus().empty() && !shape.without_gpus() ? replica.gpus() : part->gpus();
  Variables& shared = out.shared;
  if (IsHeterogeneous(member.spec)) AddComponentsOfStep(member, step, shared);
  AddNode(replica, part->cpus(), gpus.size(), shared);
  shared["SLURM_STEP_ID"] = shared["SLURM_STEPID"] = to_string(step.srun_id());
  shared["SLURM_STEP_NODELIST"] = CompressHostList(hosts);
  shared["SLURM_STEP_NUM_NODES"] = shared["SLURM_NNODES"] = to_string(hosts.size());
  shared["SLURM_STEP_NUM_TASKS"] = shared["SLURM_NTASKS"] = shared["SLURM_NPROCS"] =
      to_string(step.shape().tasks());
  shared["SLURM_STEP_TASKS_PER_NODE"] = shared["SLURM_TASKS_PER_NODE"] = Runs(tasks);
  shared["SLURM_NODEID"] = to_string(part - step.parts().begin());
  shared["SLURM_GTIDS"] = JoinNumbers(part->ranks());
  shared["SLURM_LAUNCH_NODE_IPADDR"] = shared["SLURM_SRUN_COMM_HOST"] = member.attempt.replicas(0).address();
  shared["CUDA_VISIBLE_DEVICES"] = Join(gpus, ",");
  AddIfAsked(shared, "SLURM_CPUS_PER_TASK", shape.cpus_per_task());
  std::vector<uint32_t> indices;
  for (const std::string& uuid : gpus) {
    indices.push_back(replica.gpu_indices(
        static_cast<int>(std::ranges::find(replica.gpus(), uuid) - replica.gpus().begin())));
  }
  if (!indices.empty()) shared["SLURM_STEP_GPUS"] = JoinNumbers(indices);

  const int each = static_cast<int>(shape.gpus_per_task());
  for (int local = 0; local < part->ranks_size(); ++local) {
    Variables& own = out.per_process[local];
    own["SLURM_PROCID"] = to_string(part->ranks(local));
    own["SLURM_LOCALID"] = to_string(local);
    if (each == 0) continue;
    own["CUDA_VISIBLE_DEVICES"] =
        Join(std::ranges::subrange(gpus.begin() + local * each, gpus.begin() + (local + 1) * each), ",");
  }
}

}  // namespace muster::jobspec
