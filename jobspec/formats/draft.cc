#include "jobspec/formats/draft.h"

#include <algorithm>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/formats/tune_keys.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/slurm_components.h"
#include "jobspec/model/slurm_shape.h"

namespace muster::jobspec {
namespace {

const Setting* Find(const Settings& settings, std::string_view name) {
  const auto found =
      std::ranges::find_if(settings, [&](const Setting& s) { return s.option->flag.name == name; });
  return found == settings.end() ? nullptr : &*found;
}

Status Apply(const Settings& settings, Target& target) {
  if (const Setting* nodes = Find(settings, "nodes");
      nodes != nullptr && Find(settings, "replicas") != nullptr) {
    return Invalid(nodes->place + ": nodes and replicas both give the number of replicas",
                   "keep nodes for a node each, or replicas to let them share");
  }
  if (const Setting* sync = Find(settings, "sync"); sync != nullptr && Find(settings, "no-sync") != nullptr) {
    return Invalid(sync->place + ": sync and no-sync contradict each other", "drop one of the two");
  }
  // Elsewhere the last value wins, but here both were meant to run.
  if (const Setting* setup = Find(settings, "setup");
      setup != nullptr && std::ranges::count(settings, setup->option, &Setting::option) > 1) {
    return Invalid(setup->place + ": there can be only one", "join the commands with &&");
  }
  // `replicas` resets `spread`, wherever that stands.
  for (const bool counts : {true, false}) {
    for (const Setting& setting : settings) {
      if ((setting.option->scope == Option::Scope::kRoleCount) != counts) continue;
      if (const Status set = setting.option->apply(setting.value, target); !set.ok()) {
        return set.error().At(setting.place);
      }
    }
  }
  return {};
}

Status CheckUnambiguous(const Draft& draft, const Settings& flags) {
  for (const Setting& flag : flags) {
    if (flag.option->scope == Option::Scope::kRoleCount && draft.roles.size() > 1) {
      return Invalid(Format("{}: the spec has {} roles", flag.place, draft.roles.size()),
                     "set each role's replicas in the spec");
    }
  }
  std::map<const Option*, const Setting*> seen;
  for (const RoleDraft& role : draft.roles) {
    for (const Setting& setting : role.settings) {
      if (setting.option->scope != Option::Scope::kJob || setting.option->is_map) continue;
      const Setting* first = seen.try_emplace(setting.option, &setting).first->second;
      if (first->value == setting.value) continue;
      return Invalid(
          Format("{}: this holds for the whole job, but differs from {}", setting.place, first->place),
          "give it once, above the roles");
    }
  }
  return {};
}

// Muster's own options for resources win over Slurm's.
Status MakeSlurmJob(const Draft& draft, pb::JobSpec& job) {
  pb::SlurmSpec& slurm = *job.mutable_slurm() = *draft.slurm;
  pb::RoleSpec& role = *job.mutable_roles(0);
  if (!role.runtime().empty() && role.runtime() != kSlurmRuntime)
    return Invalid("a Slurm script has the runtime slurm", "drop --runtime");
  job.set_runtime(std::string(kSlurmRuntime));
  if (role.replicas() > 0 || slurm.min_nodes() == 0) {
    slurm.set_min_nodes(role.replicas() > 0 ? role.replicas() : job.nodelist_size());
    slurm.set_max_nodes(slurm.min_nodes());
  }
  if (role.procs() > 0) {
    slurm.clear_tasks();
    slurm.set_tasks_per_node(role.procs());
  }
  if (role.gpus() > 0) {
    slurm.clear_gpus();
    slurm.clear_shards();
    slurm.clear_gpus_per_task();
    slurm.set_gpus_per_node(role.gpus());
    for (const char* name : {"SLURM_GPUS", "SLURM_GPUS_PER_TASK"}) slurm.mutable_variables()->erase(name);
    (*slurm.mutable_variables())["SLURM_GPUS_PER_NODE"] = std::to_string(role.gpus());
  } else {
    role.set_gpu_type(draft.gpu_type);
  }
  if (role.cpus() > 0) slurm.set_cpus_per_node(role.cpus());
  if (role.memory_mib() > 0) {
    slurm.clear_memory_per_cpu_mib();
    slurm.clear_memory_per_gpu_mib();
    slurm.set_memory_mib(role.memory_mib());
  }
  if (!role.output().empty()) slurm.set_output(role.output());
  role.clear_output();
  if (slurm.output().empty() && !draft.alloc)
    slurm.set_output(job.array().empty() ? "slurm-%j.out" : "slurm-%A_%a.out");
  if (job.has_warning() && job.warning().audience() == pb::Audience::COMMAND)
    job.mutable_warning()->set_audience(pb::Audience::TASKS);
  MUSTER_TRY(CheckSlurmSpec(slurm));
  ApplyShards(job, kDefaultShardsPerGpu);
  ShapeSlurmJob(job, NodesFor(slurm).fewest);
  return {};
}

Status AddComponents(const Draft& draft, const Submitter& submitter, pb::JobSpec& job) {
  std::vector<pb::JobSpec> parts(1 + draft.components.size(), job);
  for (size_t index = 1; index < parts.size(); ++index) {
    const ComponentDraft& component = draft.components[index - 1];
    pb::JobSpec& part = parts[index];
    *part.mutable_slurm() = component.slurm;
    pb::RoleSpec& role = *part.mutable_roles(0);
    role.clear_constraint();
    role.clear_exclusive();
    role.clear_gpu_share();
    role.set_gpu_type(component.gpu_type);
    Target target{submitter, part, role};
    MUSTER_TRY(Apply(component.settings, target));
    if (const Status valid = CheckSlurmSpec(part.slurm()); !valid.ok())
      return valid.error().At(Format("component {}", index));
    ApplyShards(part, kDefaultShardsPerGpu);
    ShapeSlurmJob(part, NodesFor(part.slurm()).fewest);
  }
  job = JoinComponents(parts);
  return {};
}

Status AddReducers(uint32_t count, pb::JobSpec& job) {
  if (count == 0) return {};
  const auto runs_once = [](const pb::RoleSpec& role) {
    return !role.runtime().empty() && FindRuntime(role.runtime()).runs_once;
  };
  if (job.alloc() || job.has_slurm() || std::ranges::any_of(job.roles(), runs_once))
    return Invalid("reducers cannot join an allocation, a Slurm script or an MPI job", "drop --reducers");
  pb::RoleSpec& role = *job.add_roles();
  role.set_name(std::string(kReducerRuntime));
  role.set_runtime(role.name());
  role.set_replicas(count);
  role.set_spread(true);
  role.set_service(true);
  role.add_command("muster-reducer");
  role.set_chdir("/");
  return {};
}

// An image with no command, or with --no-sync, runs as it was built: in its own WORKDIR.
Status ChooseDirs(pb::JobSpec& job, const std::string& here) {
  const bool always = job.sync() == "always";
  if (!always && job.dir().empty()) job.set_dir(here);
  bool used = always;
  for (pb::RoleSpec& role : *job.mutable_roles()) {
    if (!role.image().empty() && !always &&
        ((role.command().empty() && !job.alloc()) || job.sync() == "never"))
      continue;
    if (role.chdir().empty()) role.set_chdir(IsWithin(here, job.dir()) ? here : job.dir());
    const bool inside = IsWithin(Normalize(role.chdir()), job.dir());
    if (always && !inside) {
      return Invalid(
          Format("chdir {} is outside {}, which --sync sends", Quoted(role.chdir()), Quoted(job.dir())),
          "drop one of the two");
    }
    used |= inside;
  }
  if (!used) job.clear_dir();
  return {};
}

}  // namespace

Settings ToSettings(const ParsedFlags& flags, const std::string& prefix) {
  Settings settings;
  for (const ParsedFlags::Given& given : flags.given) {
    if (const Option* option = FindOption(given.name)) {
      settings.push_back({option, given.value, prefix + "--" + given.name});
    }
  }
  return settings;
}

Result<pb::JobSpec> Assemble(const Draft& draft, const Settings& flags, const Submitter& submitter) {
  MUSTER_TRY(CheckUnambiguous(draft, flags));
  pb::JobSpec job = draft.base;
  for (const YamlNode& entry : draft.tune) MUSTER_TRY(ApplyTuneKey(entry, *job.mutable_tune()));
  pb::RoleSpec shared;

  shared.set_spread(draft.roles.empty());
  Target top{submitter, job, shared};
  MUSTER_TRY(Apply(draft.settings, top));

  for (const RoleDraft& source : draft.roles.empty() ? std::vector<RoleDraft>(1) : draft.roles) {
    pb::RoleSpec& role = *job.add_roles() = shared;
    Target target{submitter, job, role, top.procs_follow_gpus};
    role.MergeFrom(source.base);
    role.set_name(source.name);
    if (Find(flags, "max-restarts") != nullptr) role.clear_restart_on();
    MUSTER_TRY(Apply(source.settings, target));
    MUSTER_TRY(Apply(flags, target));
    if (target.reducers) top.reducers = target.reducers;
    const std::vector<std::string>& command = source.command.empty() ? draft.command : source.command;
    role.mutable_command()->Assign(command.begin(), command.end());
    if (draft.alloc) role.clear_command();
    if (command.empty() && role.image().empty() && !draft.alloc && !source.place.empty() &&
        !job.has_manifest()) {
      return Invalid(source.place + ": this role has no command", "add `command:` to it, or above the roles");
    }
    if (!target.procs_follow_gpus) continue;
    if (role.gpus() == 0 && draft.roles.size() <= 1) {
      return Invalid("procs is 'gpu', but there are no GPUs", "add --gpus N");
    }
    role.set_procs(std::max(role.gpus(), 1U));
  }
  MUSTER_TRY(Apply(flags, top));
  job.set_runtime(shared.runtime());
  job.set_alloc(draft.alloc);
  if (draft.slurm) MUSTER_TRY(MakeSlurmJob(draft, job));
  if (!draft.components.empty()) MUSTER_TRY(AddComponents(draft, submitter, job));
  if (job.roles_size() == 1 && job.roles(0).replicas() == 0) {
    job.mutable_roles(0)->set_replicas(job.nodelist_size());
  }
  MUSTER_TRY(ChooseDirs(job, submitter.dir));
  MUSTER_TRY(AddReducers(top.reducers.value_or(0), job));
  return job;
}

}  // namespace muster::jobspec
