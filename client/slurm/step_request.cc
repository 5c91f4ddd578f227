#include "client/slurm/step_request.h"

#include <set>

#include "client/slurm/job_fields.h"
#include "client/slurm/selection.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "jobspec/formats/options.h"
#include "jobspec/formats/slurm_values.h"
#include "jobspec/model/array.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/inheritance.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/slurm_variables.h"
#include "jobspec/model/validation.h"

namespace muster::slurm {
namespace {

using jobspec::SlurmOptions;

Result<uint32_t> CountOf(const SrunContext& context, std::string_view option, const std::string& variable,
                         uint32_t max) {
  const std::string text = context.Setting(option, variable);
  if (context.options.Has(option) || text.empty()) return context.options.Count(option, max);
  // SLURM_GPUS_PER_TASK may have a type.
  const auto count = ParseInteger(text.substr(text.rfind(':') + 1), 0, max);
  return count.ok() ? Result<uint32_t>(static_cast<uint32_t>(*count)) : count.error().At(variable);
}

bool IsOn(const SrunContext& context, std::string_view option, const std::string& variable) {
  const std::string text = context.Setting(option, variable);
  return !text.empty() && text != "0";
}

Result<std::vector<std::string>> ReadHosts(const SlurmOptions& options, std::string_view name) {
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  MUSTER_ASSIGN(const std::string list, jobspec::ReadNodes(options, name, here));
  return list.empty() ? std::vector<std::string>() : ExpandHostList(list);
}

Status ChooseReplicas(const SrunContext& context, pb::StepShape& shape) {
  const SlurmOptions& options = context.options;
  if (context.owns_job) return {};
  MUSTER_ASSIGN(const auto wanted, ReadHosts(options, "nodelist"));
  for (const std::string& host : wanted) {
    MUSTER_ASSIGN(const uint32_t position, FindHost(context.job, host));
    shape.add_include(position);
  }
  MUSTER_ASSIGN(const auto unwanted, ReadHosts(options, "exclude"));
  std::set<uint32_t> excluded;
  for (const std::string& host : unwanted) {
    if (const auto position = FindHost(context.job, host); position.ok()) excluded.insert(*position);
  }
  const auto first = options.Has("relative")
                         ? ParseInteger(options.Value("relative"), 0, context.job.replicas_size() - 1)
                         : 0;
  if (!first.ok()) return first.error().At("--relative");
  for (uint32_t position = 0; position < *first; ++position) excluded.insert(position);
  shape.mutable_exclude()->Assign(excluded.begin(), excluded.end());
  return {};
}

// What is typed wins over what the job has, also where it only follows from that.
Status CountTasks(const SrunContext& context, pb::StepShape& shape) {
  const SlurmOptions& options = context.options;
  MUSTER_ASSIGN(const auto range, jobspec::ReadNodeRange(options));
  MUSTER_ASSIGN(uint32_t tasks, CountOf(context, "ntasks", "SLURM_NTASKS", jobspec::kMaxProcesses));
  MUSTER_ASSIGN(uint32_t per_node,
                CountOf(context, "ntasks-per-node", "SLURM_NTASKS_PER_NODE", jobspec::kMaxProcsPerReplica));
  const auto available = static_cast<uint32_t>(context.job.replicas_size() - shape.exclude_size());
  if ((range.first > available && !context.owns_job) || available == 0) {
    return Invalid(Format("the step asks for {}, and job {} has {} for it",
                          Count(std::max(range.first, 1U), "node"), context.job.id(), available));
  }
  uint32_t nodes = shape.include().empty() ? available : shape.include_size();
  if (range.first > 0) nodes = std::min(range.second, available);
  if (context.owns_job) {
    tasks = 0;
    for (const pb::RoleSpec& role : context.job.spec().roles()) tasks += role.replicas() * role.tasks();
  } else if (!options.Has("ntasks") && per_node > 0) {
    tasks =
        tasks == 0 || options.Has("ntasks-per-node") ? nodes * per_node : std::min(tasks, nodes * per_node);
  }
  if (tasks == 0) tasks = nodes;
  if (range.first == 0 && shape.include().empty() && options.Has("ntasks-per-node") && !context.owns_job)
    nodes = std::min(nodes, (tasks + per_node - 1) / per_node);
  shape.set_nodes(std::min(nodes, tasks));
  shape.set_tasks(tasks);
  shape.set_tasks_per_node(options.Has("ntasks-per-node") || tasks <= shape.nodes() * per_node ? per_node
                                                                                               : 0);
  return {};
}

Status ReadShape(const SrunContext& context, pb::StepShape& shape, std::vector<std::string>& ineffective) {
  const SlurmOptions& options = context.options;
  MUSTER_TRY(ChooseReplicas(context, shape));
  MUSTER_TRY(CountTasks(context, shape));
  const char* cpus_variable =
      context.environment.contains("SRUN_CPUS_PER_TASK") ? "SRUN_CPUS_PER_TASK" : "SLURM_CPUS_PER_TASK";
  MUSTER_ASSIGN(const uint32_t cpus, CountOf(context, "cpus-per-task", cpus_variable, jobspec::kMaxCpus));
  shape.set_cpus_per_task(cpus);
  shape.set_exact(cpus > 0 || options.Has("exclusive") || IsOn(context, "exact", "SLURM_EXACT"));
  shape.set_overlap(IsOn(context, "overlap", "SLURM_OVERLAP"));
  shape.set_overcommit(IsOn(context, "overcommit", "SLURM_OVERCOMMIT"));
  MUSTER_ASSIGN(const bool cyclic, jobspec::IsCyclic(context.Setting("distribution", "SLURM_DISTRIBUTION")));
  shape.set_cyclic(cyclic);

  MUSTER_ASSIGN(jobspec::GpuRequest gpus, jobspec::ReadGpus(options));
  ineffective.insert(ineffective.end(), gpus.ineffective.begin(), gpus.ineffective.end());
  if (options.Last({"gres", "gpus", "gpus-per-node", "gpus-per-task"}) == nullptr) {
    MUSTER_ASSIGN(gpus.per_task, CountOf(context, "gpus-per-task", "SLURM_GPUS_PER_TASK", jobspec::kMaxGpus));
  }
  const std::string binding = context.Setting("gpu-bind", "SLURM_GPU_BIND");
  if (binding == "single:1" || binding.starts_with("per_task:")) {
    gpus.per_task = static_cast<uint32_t>(std::min<uint64_t>(
        ParseDigits(binding.substr(binding.find(':') + 1)).value_or(1), jobspec::kMaxGpus));
  }
  if (binding == "none" && gpus.per_task > 0)
    gpus.per_node = shape.tasks() / shape.nodes() * std::exchange(gpus.per_task, 0);
  const uint32_t shards = context.job.spec().slurm().shards();
  if (shards > 0 && gpus.shards > shards)
    return Invalid(
        Format("the step asks for {} shards on each node, and its job has {}", gpus.shards, shards));
  shape.set_gpus_per_task(gpus.per_task);
  const bool names_gpus = options.Last({"gpus", "gpus-per-node", "gpus-per-task"}) != nullptr ||
                          (options.Has("gres") && gpus.ineffective.empty());
  shape.set_without_gpus(names_gpus && gpus.total + gpus.per_node + gpus.per_task + gpus.shards == 0);
  // A step that has the job to itself sees all of its GPUs.
  if (!context.owns_job) shape.set_gpus_per_node(std::max(gpus.per_node, gpus.total / shape.nodes()));
  return {};
}

// Muster's own variables, and the ranks of a step that srun runs in, are set anew on each node.
void ReadEnvironment(const SrunContext& context, pb::StepCommand& command) {
  const jobspec::ExportList list =
      jobspec::ParseExport(context.Setting("export", "SLURM_EXPORT_ENV"), context.environment);
  const bool is_inside = context.environment.contains("MUSTER_REPLICA_DIR") &&
                         (context.environment.contains("SLURM_JOB_ID") ||
                          GetEnv("MUSTER_JOB_ID") == WholeJobId(context.job.id()));
  // A shell's variables go neither into a container nor from outside the cluster.
  const bool travels =
      is_inside || (context.job.spec().export_() == "all" && context.job.spec().roles(0).image().empty());
  command.set_replaces_env((list.all ? travels : is_inside) && !context.owns_job);
  static const std::set<std::string> basics = {"HOME", "LOGNAME", "MUSTER_DIR", "PATH", "SHELL", "USER"};
  auto& env = *command.mutable_env();
  for (const auto& [name, value] : context.environment) {
    const bool goes = command.replaces_env() && (list.all || basics.contains(name));
    if ((goes || name.starts_with("SLURM_")) && IsUtf8(name) && IsUtf8(value)) env[name] = value;
  }
  jobspec::DropDefaulted(env);
  for (auto entry = env.begin(); entry != env.end();) {
    const std::string& name = entry->first;
    const bool is_stale = (name.starts_with("MUSTER_") && name != "MUSTER_DIR") || name == "HOSTNAME" ||
                          name.starts_with("PMI_") ||
                          (name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_"));
    entry = is_stale ? env.erase(entry) : std::next(entry);
  }
  for (const auto& [name, value] : list.variables) env[name] = value;
  if (context.options.Has("pty") && context.environment.contains("TERM"))
    env["TERM"] = Printable(context.environment.at("TERM"));
}

Status ReadContainerName(const std::string& text, pb::Container& container) {
  const size_t colon = text.find(':');
  const std::string flag = colon == std::string::npos ? "auto" : text.substr(colon + 1);
  if (flag != "auto" && flag != "no_exec" && flag != "create" && flag != "exec")
    return Invalid("--container-name: " + Quoted(flag) + " is none of auto, create, exec and no_exec");
  container.set_name(text.substr(0, colon));
  container.set_existence(flag == "create" ? pb::Container::MUST_BE_NEW
                          : flag == "exec" ? pb::Container::MUST_EXIST
                                           : pb::Container::EITHER);
  return {};
}

Status ReadContainer(const SrunContext& context, const std::string& here, pb::StepCommand& command) {
  const jobspec::ImageRequest request = jobspec::ReadImage(context.options, context.environment);
  const std::string name = context.options.Value("container-name");
  if (request.image.empty() && request.mounts.empty() && name.empty()) return {};
  MUSTER_TRY(ReadContainerName(name, *command.mutable_container()));
  const pb::RoleSpec& own = context.job.spec().roles(0);
  pb::JobSpec job;
  pb::RoleSpec role;
  role.set_image(own.image());
  if (request.image.empty() && !own.image().empty()) *role.mutable_mounts() = own.mounts();
  const jobspec::Submitter submitter{here, context.environment};
  jobspec::Target target{submitter, job, role};
  if (!request.image.empty()) MUSTER_TRY(jobspec::FindOption("image")->apply(request.image, target));
  if (role.image().empty() && name.empty())
    return Invalid("--container-mounts needs an image", "add --container-image");
  for (const std::string& mount : request.mounts)
    MUSTER_TRY(jobspec::FindOption("mount")->apply(mount, target));
  command.mutable_container()->set_image(role.image());
  *command.mutable_container()->mutable_mounts() = role.mounts();
  const auto* entrypoint = context.options.Last({"container-entrypoint", "no-container-entrypoint"});
  command.mutable_container()->set_keep_entrypoint(entrypoint != nullptr &&
                                                   entrypoint->name == "container-entrypoint");
  for (const std::string& variable : request.variables) {
    command.add_container_env(variable);
    (*command.mutable_env())[variable] = context.environment.at(variable);
  }
  // The job's own directory is the one that the container is sure to have.
  command.clear_chdir();
  return {};
}

Status ReadCommand(const SrunContext& context, bool is_inside, pb::StepCommand& command) {
  const SlurmOptions& options = context.options;
  command.mutable_args()->Assign(context.command.begin(), context.command.end());
  ReadEnvironment(context, command);
  command.set_umask(CurrentUmask());
  // The job that srun has made for the step has all the rest, unless its components may differ in that.
  if (context.owns_job && !OffsetOf(context.job)) return {};
  MUSTER_ASSIGN(const uint32_t limit, context.owns_job ? 0 : jobspec::ReadTimeLimit(options));
  command.set_time_limit_s(limit);
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  if (is_inside || IsWithin(here, context.job.spec().dir())) command.set_chdir(here);
  MUSTER_TRY(ReadContainer(context, here, command));
  if (const auto* dir = options.Last({"chdir", "container-workdir"}))
    command.set_chdir(Resolve(here, dir->value));
  return {};
}

// MPICH needs no help to run alone, and would then let the task start any number of programs.
Status ReadPmi(const SrunContext& context, uint32_t tasks, pb::StepCommand& command) {
  const std::string kind = Lower(context.Setting("mpi", "SLURM_MPI_TYPE"));
  if (kind == "none") return {};
  if (!kind.empty() && !kind.starts_with("pmix") && kind != "pmi2")
    return Invalid("--mpi: " + Quoted(kind) + " is none of pmix, pmi2 and none", "drop it");
  pb::Pmi& pmi = *command.mutable_pmi();
  pmi.set_key(Hex(RandomBytes(32)));
  pmi.set_pmix(true);
  pmi.set_pmi1(tasks > 1);
  return {};
}

// These hold for all of a step's components, and the first one decides.
void WarnOfLaterStepOptions(std::span<const SrunContext> contexts) {
  std::vector<std::string> names;
  for (const std::string name : {"input", "job-name", "mpi", "pty", "wait"}) {
    // The components of a job do have names of their own.
    if (name == "job-name" && contexts[0].owns_job) continue;
    if (std::ranges::any_of(contexts, [&](const SrunContext& context) {
          return context.options.Value(name) != contexts[0].options.Value(name);
        }))
      names.push_back(Format("--{} after the colon", name));
  }
  if (!names.empty()) cli::Warn(jobspec::IneffectiveWarning(names));
}

// The job's variables, as they are for one of its components.
Environment EnvironmentOfGroup(Environment environment, uint32_t group) {
  // The first component keeps what the script has changed.
  if (group == 0) return environment;
  const Environment whole = environment;
  for (const auto& [name, value] : whole) {
    const size_t mark = name.find(jobspec::kGroupSuffix);
    if (!name.starts_with("SLURM_") || mark == std::string::npos || name.starts_with("SLURM_JOB_ID"))
      continue;
    const std::string plain = name.substr(0, mark);
    const std::string own = Format("{}{}{}", plain, jobspec::kGroupSuffix, group);
    if (whole.contains(own)) environment[plain] = whole.at(own);
    if (!whole.contains(own)) environment.erase(plain);
  }
  return environment;
}

Result<std::vector<uint32_t>> GroupsOf(const SlurmOptions& options, uint32_t usual, size_t count) {
  const auto listed =
      jobspec::ParseArray(options.Has("het-group") ? options.Value("het-group") : std::to_string(usual));
  if (!listed.ok()) return listed.error().At("--het-group");
  if (listed->indices.back() < count) return listed->indices;
  return Invalid(Format("the step is to run in component {}, and the job has {}", listed->indices.back(),
                        Count(count, "component")),
                 "they count from 0");
}

}  // namespace

std::string SrunContext::Setting(std::string_view option, const std::string& variable) const {
  if (options.Has(option)) return options.Value(option);
  return environment.contains(variable) ? environment.at(variable) : "";
}

Result<std::vector<SrunContext>> MakeContexts(const SlurmOptions& options,
                                              const std::vector<std::vector<std::string>>& commands,
                                              const pb::Job& job, const Environment& environment,
                                              bool owns_job) {
  const std::vector<pb::Job> groups = RowsOf(job);
  std::vector<SrunContext> contexts;
  std::set<uint32_t> used;
  for (int index = 0; index < options.components(); ++index) {
    const SlurmOptions own = options.Component(index);
    // A component without a command runs that of the next.
    const auto& command =
        *std::ranges::find_if_not(commands.begin() + index, commands.end(), &std::vector<std::string>::empty);
    MUSTER_ASSIGN(const std::vector<uint32_t> chosen,
                  GroupsOf(own, groups.size() > 1 ? index : 0, groups.size()));
    for (const uint32_t group : chosen) {
      if (!used.insert(group).second && groups.size() > 1)
        return Invalid(Format("the step has two commands for component {}", group), "run them in two steps");
      uint32_t first = 0;
      for (const pb::Job& before : std::span(groups).first(group)) first += before.replicas_size();
      contexts.push_back(
          {own, groups[group], EnvironmentOfGroup(environment, group), owns_job, command, first});
    }
  }
  return contexts;
}

Result<pb::StartStepRequest> MakeStepRequest(const pb::Job& job, std::span<const SrunContext> contexts) {
  const SrunContext& first = contexts[0];
  const SlurmOptions& options = first.options;
  pb::StartStepRequest request;
  request.set_job(job.id());
  SetOrigin(job, request);
  pb::Step& step = *request.mutable_step();
  step.set_kind(pb::Step::SRUN);
  step.set_attended(!request.has_attempt());
  step.set_name(Shorten(
      Printable(options.Has("job-name") ? options.Value("job-name") : BaseName(first.command[0])), 32));
  step.set_kill_on_bad_exit(std::ranges::any_of(contexts, [](const SrunContext& context) {
    return IsOn(context, "kill-on-bad-exit", "SLURM_KILL_BAD_EXIT");
  }));
  WarnOfLaterStepOptions(contexts);
  MUSTER_ASSIGN(const uint32_t wait_s, options.Value("wait") == "0" ? 0 : options.Count("wait", INT32_MAX));
  step.set_wait_s(wait_s);
  pb::StepShape& whole = *step.mutable_shape();
  const pb::StepCommand origin = request.command();
  std::vector<std::string> ineffective;
  for (const SrunContext& context : contexts) {
    std::ranges::move(context.options.Ineffective(true), std::back_inserter(ineffective));
    pb::StepShape& shape = contexts.size() == 1 ? whole : *whole.add_components();
    MUSTER_TRY(ReadShape(context, shape, ineffective));
    for (auto* positions : {shape.mutable_include(), shape.mutable_exclude()}) {
      for (uint32_t& position : *positions) position += context.first_position;
    }
    shape.set_first(context.first_position);
    shape.set_end(context.first_position + context.job.replicas_size());
    pb::StepCommand& command = contexts.size() == 1 ? *request.mutable_command()
                                                    : *request.mutable_command()->add_components() = origin;
    MUSTER_TRY(ReadCommand(context, request.has_attempt(), command));
  }
  for (const pb::StepShape& shape : whole.components()) {
    whole.set_nodes(whole.nodes() + shape.nodes());
    whole.set_tasks(whole.tasks() + shape.tasks());
    whole.set_overlap(whole.overlap() || shape.overlap());
  }
  std::set<std::string> seen;
  std::erase_if(ineffective, [&](const std::string& name) { return !seen.insert(name).second; });
  if (!first.owns_job && !ineffective.empty()) cli::Warn(jobspec::IneffectiveWarning(ineffective));
  MUSTER_TRY(ReadPmi(first, whole.tasks(), *request.mutable_command()));
  MUSTER_TRY(jobspec::ValidateStep(step, request.command()));
  return request;
}

void SetOrigin(const pb::Job& job, pb::StartStepRequest& request) {
  if (GetEnv("MUSTER_JOB_ID") != job.id()) return;
  request.set_attempt(static_cast<uint32_t>(ParseDigits(GetEnv("MUSTER_ATTEMPT")).value_or(job.attempt())));
  request.mutable_command()->set_origin_dir(GetEnv("MUSTER_REPLICA_DIR"));
}

Result<uint32_t> FindHost(const pb::Job& job, const std::string& host) {
  for (const auto field : {&pb::Replica::host, &pb::Replica::node, &pb::Replica::address}) {
    const auto found = std::ranges::find(job.replicas(), host, field);
    if (found != job.replicas().end()) return static_cast<uint32_t>(found - job.replicas().begin());
  }
  return Invalid(Format("job {} has no node {}", job.id(), Quoted(host)),
                 "`scontrol show hostnames` lists those that it has");
}

}  // namespace muster::slurm
