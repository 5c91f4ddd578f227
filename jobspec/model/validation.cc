#include "jobspec/model/validation.h"

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "joblog/metric_lines.h"
#include "jobspec/model/array.h"
#include "jobspec/model/constraint.h"
#include "jobspec/model/data.h"
#include "jobspec/model/dependency.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/notify.h"
#include "jobspec/model/output_pattern.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/slurm_components.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

Status AtMost(uint64_t value, uint64_t limit, std::string_view what) {
  if (value <= limit) return {};
  return Invalid(Format("{} {} are over the limit of {}", value, what, limit));
}

Status Within(std::string_view place, const Status& status) {
  return status.ok() ? status : status.error().At(place);
}

Status CheckOneLine(std::string_view text) {
  MUSTER_TRY(CheckText(text, kMaxNameBytes));
  if (Printable(text) != text) {
    return Invalid(Quoted(text) + " has a control character", "use printable text");
  }
  return {};
}

Status CheckAssignment(std::string_view name, std::string_view value) {
  if (name.empty() || name.find('=') != std::string_view::npos) {
    return Invalid(Quoted(name) + " is not a variable's name", "write NAME=VALUE");
  }
  MUSTER_TRY(CheckText(name, kMaxPathBytes));
  const Status checked = CheckText(value, kMaxArgumentBytes - name.size() - 1);
  return checked.ok() ? checked : Within("variable " + Quoted(name), checked);
}

Status ValidateResources(const pb::RoleSpec& role) {
  MUSTER_TRY(AtMost(role.procs(), kMaxProcsPerReplica, "processes per replica"));
  MUSTER_TRY(AtMost(role.tasks(), kMaxProcsPerReplica, "tasks per node"));
  MUSTER_TRY(AtMost(role.cpus(), kMaxCpus, "CPUs"));
  MUSTER_TRY(AtMost(role.gpus(), kMaxGpus, "GPUs"));
  MUSTER_TRY(AtMost(role.memory_mib(), kMaxMemoryMib, "MiB of memory"));
  if (const double share = role.gpu_share(); share != 0) {
    const bool is_in_range = share >= kLeastGpuShare && share < 1;
    if (!is_in_range || role.gpus() != 1 || InGpus(PartOfEachGpu(role)) != share)
      return Invalid("gpu_share must be from 0.01 to 0.999, in whole thousandths, and gpus must then be 1");
    if (role.exclusive() || role.all_gpus())
      return Invalid("a job that has its nodes to itself shares no GPU",
                     "drop --exclusive, or ask for a whole GPU");
    if (NamesMigDevice(role.gpu_type()))
      return Invalid("a MIG device cannot be divided further", "ask for a whole one");
  }
  if (!role.gpu_type().empty() && role.gpus() == 0) {
    return Invalid("a GPU type needs a count", "write gpus as TYPE:N");
  }
  return Within("gpu_type", CheckOneLine(role.gpu_type()));
}

Status CheckPath(std::string_view what, const std::string& path) {
  MUSTER_TRY(Within(what, CheckText(path, kMaxPathBytes)));
  if (path.empty() || path.starts_with('/')) return {};
  return Invalid(Format("{} must be an absolute path", what));
}

Status ValidateContainer(const pb::RoleSpec& role) {
  if (role.image().empty()) {
    if (role.mounts().empty() && !role.keep_entrypoint() && role.registry_auth().empty()) return {};
    return Invalid("mount, keep_entrypoint and registry_auth are for containers",
                   "add --image, or drop them");
  }
  MUSTER_TRY(Within("image", CheckImage(role.image())));
  MUSTER_TRY(AtMost(role.mounts_size(), kMaxMounts, "mounts"));
  std::set<std::string> targets;
  for (const pb::Mount& mount : role.mounts()) {
    MUSTER_TRY(Within("mount", CheckMount(mount)));
    if (!targets.insert(mount.target()).second) return Invalid("two mounts go to " + Quoted(mount.target()));
  }
  return role.registry_auth().empty() ? Status()
                                      : Within("registry_auth", CheckSecretName(role.registry_auth()));
}

Status ValidatePorts(const pb::RoleSpec& role) {
  MUSTER_TRY(AtMost(role.ports_size(), kMaxPortsPerRole, "ports"));
  std::set<std::string> variables;
  for (const std::string& name : role.ports()) {
    MUSTER_TRY(Within("port", CheckIdentifier(name)));
    if (!variables.insert(PortVariable(name)).second)
      return Invalid("two ports would be " + PortVariable(name));
  }
  return {};
}

Status ValidateManifestRole(const pb::RoleSpec& role) {
  if (!role.restart_on().empty() && role.restart_on() != "never" && role.restart_on() != "signal")
    return Invalid("restart_on must be never or signal");
  MUSTER_TRY(AtMost(role.late_env_size(), kMaxLateVariables, "late variables"));
  MUSTER_TRY(AtMost(role.make_dirs_size(), kMaxMounts, "directories"));
  for (const pb::Setting& variable : role.late_env())
    MUSTER_TRY(CheckVariable(variable.name(), variable.value()));
  for (const std::string& dir : role.make_dirs()) MUSTER_TRY(CheckPath("make_dirs", dir));
  return {};
}

Status ValidateRole(const pb::RoleSpec& role, bool alloc) {
  MUSTER_TRY(ValidatePorts(role));
  MUSTER_TRY(ValidateManifestRole(role));
  MUSTER_TRY(Within("role name", CheckIdentifier(role.name())));
  MUSTER_TRY(ValidateResources(role));
  MUSTER_TRY(CheckRuntime(role.runtime()));
  if (role.runtime() == kRayRuntime && (role.procs() > 1 || role.command().empty()))
    return Invalid("the runtime ray runs one command, on the head of its cluster",
                   "give one, and drop --procs");
  if (role.leader() && role.service()) return Invalid("a leader cannot be a service", "drop one of the two");
  MUSTER_TRY(ValidateContainer(role));
  MUSTER_TRY(Within("setup", CheckText(role.setup(), kMaxArgumentBytes)));
  MUSTER_TRY(Within("constraint", CheckConstraint(role.constraint())));
  MUSTER_TRY(AtMost(role.secrets_size(), kMaxSecretsPerRole, "secrets"));
  for (const std::string& name : role.secrets()) MUSTER_TRY(Within("secret", CheckSecretName(name)));
  if (alloc && !role.command().empty()) {
    return Invalid("an allocation has no command", "`muster exec` runs one in it");
  }
  if (role.command().empty() ? role.image().empty() && !alloc : role.command(0).empty()) {
    return Invalid("there is no command", "give one after --, or as `command:` in the spec");
  }
  for (const std::string& argument : role.command()) {
    MUSTER_TRY(Within("command", CheckText(argument, kMaxArgumentBytes)));
  }
  for (const auto& [name, value] : role.env()) MUSTER_TRY(CheckVariable(name, value));
  MUSTER_TRY(CheckPath("chdir", role.chdir()));
  MUSTER_TRY(Within("output", CheckText(role.output(), kMaxPathBytes)));
  return Within("output", CheckOutputPattern(role.output()));
}

Status ValidateRange(const pb::JobSpec& spec) {
  const auto role = std::ranges::find_if(spec.roles(), IsElastic);
  if (role == spec.roles().end()) return {};
  if (std::ranges::count_if(spec.roles(), IsElastic) > 1)
    return Invalid("only one role can have a range of replicas");
  if (spec.alloc() || spec.has_slurm() || spec.pty())
    return Invalid("an allocation, a Slurm script or a job with a terminal cannot be elastic",
                   "give one number of nodes");
  if (role->min_replicas() == 0 || role->min_replicas() > role->max_replicas())
    return Invalid("the range of replicas is empty");
  const uint64_t others = CountProcesses(spec) - uint64_t{role->replicas()} * role->procs();
  MUSTER_TRY(AtMost(CountReplicas(spec) - role->replicas() + role->max_replicas(), kMaxReplicas, "replicas"));
  return AtMost(others + uint64_t{role->max_replicas()} * role->procs(), kMaxProcesses, "processes");
}

Status ValidateRecovery(const pb::JobSpec& spec) {
  if (spec.warm() && (spec.alloc() || spec.has_slurm() || spec.pty()))
    return Invalid("an allocation, a Slurm script or a job with a terminal cannot be warm",
                   "drop --warm, or submit `python` or `torchrun` as the command");
  if (spec.spares() == 0) return {};
  MUSTER_TRY(AtMost(spec.spares(), kMaxSpares, "spares"));
  MUSTER_TRY(AtMost(CountReplicas(spec) + spec.spares(), kMaxReplicas, "replicas and spares"));
  if (spec.alloc() || spec.on_node_lost() == "fail")
    return Invalid("it would not start again after a lost node, so it has no use for spares",
                   "drop --spares");
  if (std::ranges::any_of(spec.roles(), IsElastic))
    return Invalid("an elastic job shrinks when it loses a node, so it has no spares",
                   "give one number of nodes, or drop --spares");
  const pb::RoleSpec& role = spec.roles(RoleWithSpares(spec));
  if (!spec.nodelist().empty() && std::cmp_less(spec.nodelist_size(), CountReplicas(spec) + spec.spares()))
    return Invalid("its nodelist leaves no node for a spare", "list the spares' nodes too, or use --exclude");
  if (!role.spread() && role.replicas() > 1)
    return Invalid("a spare replaces a replica that has a node of its own",
                   "give --nodes in place of --replicas");
  return {};
}

Status ValidateRoles(const pb::JobSpec& spec) {
  if (spec.roles().empty()) return Invalid("the job has no role", "give it one, with a command");
  MUSTER_TRY(AtMost(spec.roles_size(), kMaxRoles, "roles"));
  std::set<std::string> names;
  for (const pb::RoleSpec& role : spec.roles()) {
    const Status valid = ValidateRole(role, spec.alloc());
    MUSTER_TRY(spec.roles_size() > 1 ? Within("role " + Quoted(role.name()), valid) : valid);
    if (!names.insert(role.name()).second) {
      return Invalid("two roles are named " + Quoted(role.name()), "give each role a name of its own");
    }
  }
  if (std::ranges::all_of(spec.roles(), &pb::RoleSpec::service)) {
    return Invalid("every role is a service, so nothing would end the job", "drop `service` from one role");
  }
  MUSTER_TRY(AtMost(CountReplicas(spec), kMaxReplicas, "replicas"));
  return AtMost(CountProcesses(spec), kMaxProcesses, "processes");
}

Status ValidateNodes(const pb::JobSpec& spec) {
  for (const std::string& node : spec.exclude()) MUSTER_TRY(Within("exclude", CheckIdentifier(node)));
  const std::set<std::string> excluded(spec.exclude().begin(), spec.exclude().end());
  for (const std::string& node : spec.nodelist()) {
    MUSTER_TRY(Within("nodelist", CheckIdentifier(node)));
    if (excluded.contains(node)) return Invalid(node + " is both in nodelist and in exclude");
  }
  return {};
}

Status ValidateTiming(const pb::JobSpec& spec) {
  constexpr uint32_t kHighestSignal = 64;
  if (const auto array = ParseArray(spec.array()); !spec.array().empty() && !array.ok())
    return array.error().At("array");
  if (const auto dependency = ParseDependency(spec.dependency()); !dependency.ok())
    return dependency.error().At("dependency");
  if (!spec.array().empty() && (spec.alloc() || spec.pty()))
    return Invalid("an array cannot be interactive", "drop --array");
  if (spec.has_warning() && (spec.warning().signal() == 0 || spec.warning().signal() > kHighestSignal)) {
    return Invalid(Format("there is no signal {}", spec.warning().signal()));
  }
  constexpr int64_t kYear2200 = 7'258'118'400;
  if (spec.begin_at().seconds() < 0 || spec.begin_at().seconds() > kYear2200)
    return Invalid("begin: that is not between 1970 and 2200");
  return {};
}

Status ValidateFiles(const pb::JobSpec& spec, const pb::Payload& payload) {
  MUSTER_TRY(CheckPath("dir", spec.dir()));
  MUSTER_TRY(CheckPath("requirements", spec.requirements()));
  MUSTER_TRY(CheckPath("import_dir", payload.import_dir()));
  MUSTER_TRY(AtMost(payload.requirements().size(), kMaxScriptBytes, "bytes of requirements"));
  MUSTER_TRY(Within("resume_from", CheckOneLine(spec.resume_from())));
  for (const std::string& package : spec.packages()) MUSTER_TRY(Within("package", CheckPackage(package)));
  MUSTER_TRY(Within("data", CheckData(spec)));
  MUSTER_TRY(AtMost(spec.scratch_size(), kMaxScratchPatterns, "scratch patterns"));
  for (const std::string& pattern : spec.scratch())
    MUSTER_TRY(Within("scratch", CheckScratchPattern(pattern)));
  MUSTER_TRY(Within("parent_job", CheckText(payload.parent_job(), kMaxNameBytes)));
  MUSTER_TRY(Within("dir_identity", CheckText(payload.dir_identity(), kMaxNameBytes)));
  MUSTER_TRY(AtMost(
      payload.git().ByteSizeLong() + payload.unrecorded().ByteSizeLong() + payload.pins().ByteSizeLong(),
      kMaxScriptBytes, "bytes of provenance"));
  for (const std::string& text : {payload.git().commit(), payload.git().branch(), payload.pins().job()})
    MUSTER_TRY(Within("provenance", CheckOneLine(text)));
  if (spec.sync() != "auto" && spec.sync() != "always" && spec.sync() != "never") {
    return Invalid("sync must be auto, always or never");
  }
  if (!spec.snapshot().empty() && spec.dir().empty()) {
    return Invalid("a snapshot needs the `dir` that it is of");
  }
  return {};
}

Status ValidateMetrics(const pb::JobSpec& spec) {
  MUSTER_TRY(Within("metrics_file", CheckText(spec.metrics_file(), kMaxPathBytes)));
  MUSTER_TRY(Within("metrics_file", CheckOutputPattern(spec.metrics_file())));
  MUSTER_TRY(AtMost(spec.trial().metrics_size(), kMaxLabels, "metrics of a trial"));
  return Within("metrics_pattern", CheckMetricsPatterns(spec));
}

Status ValidatePayload(const pb::JobSpec& spec, const pb::Payload& payload) {
  MUSTER_TRY(Within("script", CheckText(spec.script(), kMaxPathBytes)));
  MUSTER_TRY(AtMost(payload.script().size(), kMaxScriptBytes, "bytes of script"));
  if (spec.script().empty() != payload.script().empty()) {
    return Invalid("a script needs both a name and content");
  }
  const std::string_view file = std::string_view(spec.script()).substr(spec.script().rfind('/') + 1);
  if (!spec.script().empty() && (file.empty() || file == "." || file == "..")) {
    return Invalid("script: " + Quoted(spec.script()) + " is not the name of a file");
  }
  size_t bytes = 0;
  for (const auto& [name, value] : payload.environment()) {
    MUSTER_TRY(CheckAssignment(name, value));
    bytes += name.size() + value.size();
  }
  if (bytes <= kMaxEnvironmentBytes) return {};
  return Invalid("the environment is over 1 MiB", "unset the large variables, or pass --export none");
}

Status ValidateStepComponent(const pb::StepShape& shape, const pb::StepCommand& command) {
  MUSTER_TRY(AtMost(shape.tasks(), kMaxProcesses, "tasks"));
  MUSTER_TRY(AtMost(shape.cpus_per_task(), kMaxCpus, "CPUs"));
  MUSTER_TRY(AtMost(std::max(shape.gpus_per_node(), shape.gpus_per_task()), kMaxGpus, "GPUs"));
  MUSTER_TRY(AtMost(std::max(shape.include_size(), shape.exclude_size()), kMaxReplicas, "replicas"));
  if (shape.nodes() == 0 || shape.tasks() < shape.nodes())
    return Invalid("a step needs a task for each of its nodes");
  if (const uint32_t port = std::max(command.port(), command.remote().port()); port > UINT16_MAX)
    return Invalid(Format("there is no port {}", port));
  MUSTER_TRY(Within("host", CheckOneLine(command.remote().host())));
  MUSTER_TRY(Within("pmi", CheckOneLine(command.pmi().key())));
  for (const std::string& argument : command.args())
    MUSTER_TRY(Within("command", CheckText(argument, kMaxArgumentBytes)));
  for (const auto& [name, value] : command.env()) MUSTER_TRY(CheckAssignment(name, value));
  MUSTER_TRY(Within("chdir", CheckText(command.chdir(), kMaxPathBytes)));
  MUSTER_TRY(CheckPath("origin_dir", command.origin_dir()));
  if (!command.has_container()) return {};
  const pb::Container& container = command.container();
  MUSTER_TRY(Within("container name", CheckOneLine(container.name())));
  pb::RoleSpec role;
  // A name may stand for the image.
  role.set_image(container.image().empty() && !container.name().empty() ? "named" : container.image());
  *role.mutable_mounts() = container.mounts();
  MUSTER_TRY(Within("image", CheckImage(role.image())));
  return ValidateContainer(role);
}

}  // namespace

Status CheckJobName(std::string_view name) {
  MUSTER_TRY(CheckOneLine(name));
  if (Trim(name).empty()) return Invalid("a job's name cannot be empty");
  if (name.find_first_not_of("0123456789_") == std::string_view::npos) {
    return Invalid(Quoted(name) + " would be taken for a job id", "put a letter in the name");
  }
  return {};
}

Status CheckIdentifier(std::string_view name) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && std::isalnum(c) != 0; };
  const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '_' || c == '.'; };
  if (!name.empty() && name.size() <= kMaxIdentifierBytes && is_word(name[0]) &&
      std::ranges::all_of(name, is_allowed)) {
    return {};
  }
  return Invalid(Quoted(name) + " is not a valid name",
                 Format("use up to {} letters, digits, '-', '_' and '.', starting with a letter or digit",
                        kMaxIdentifierBytes));
}

Status CheckText(std::string_view text, size_t max_bytes) {
  if (text.size() > max_bytes) {
    return Invalid(Format("{} is over the limit of {} bytes", Quoted(text), max_bytes));
  }
  if (text.find('\0') != std::string_view::npos) return Invalid(Quoted(text) + " has a NUL byte");
  if (!IsUtf8(text)) return Invalid(Quoted(text) + " is not UTF-8", "convert it, or put it in a script");
  return {};
}

Status CheckVariable(std::string_view name, std::string_view value) {
  if (name == "CUDA_VISIBLE_DEVICES") {
    return Invalid("CUDA_VISIBLE_DEVICES is set by Muster, to the job's own GPUs",
                   "ask for GPUs with --gpus");
  }
  if (name.starts_with("MUSTER_")) {
    return Invalid(Quoted(name) + ": names that start with MUSTER_ are Muster's own");
  }
  return CheckAssignment(name, value);
}

Status CheckSecretName(std::string_view name) {
  const auto is_allowed = [](unsigned char c) { return c == '_' || (c < 0x80 && std::isalnum(c) != 0); };
  if (name.empty() || name.size() > kMaxNameBytes || (name[0] >= '0' && name[0] <= '9') ||
      !std::ranges::all_of(name, is_allowed)) {
    return Invalid(Quoted(name) + " cannot name a secret",
                   "name it as a variable, such as HF_TOKEN; `muster secret set` takes the value");
  }
  return CheckVariable(name, "");
}

Status CheckUserName(std::string_view name) {
  MUSTER_TRY(CheckOneLine(name));
  if (!name.empty() && name[0] != '.' && name.find_first_of("/:") == std::string_view::npos) return {};
  return Invalid(Quoted(name) + " is not a user's name");
}

Status CheckImage(std::string_view image) {
  MUSTER_TRY(CheckText(image, kMaxPathBytes));
  if (image.starts_with('/')) return {};
  const auto is_allowed = [](unsigned char c) {
    return c < 0x80 && (std::isalnum(c) != 0 ||
                        std::string_view("._-/:@[]").find(static_cast<char>(c)) != std::string_view::npos);
  };
  if (!image.empty() && image[0] != '-' && std::ranges::all_of(image, is_allowed)) return {};
  return Invalid(Quoted(image) + " is not an image",
                 "write REGISTRY/NAME:TAG, or the path of a file that ends in .tar or .sqsh");
}

Status CheckMount(const pb::Mount& mount) {
  for (const std::string& path : {mount.scratch() ? "/" : mount.source(), mount.target()}) {
    MUSTER_TRY(CheckText(path, kMaxPathBytes));
    if (!path.starts_with('/')) {
      return Invalid(Quoted(path) + " is not an absolute path", "write SOURCE:TARGET[:ro]");
    }
  }
  if (Normalize(mount.target()) == "/") return Invalid("nothing can be mounted on /");
  return {};
}

Status CheckScratchPattern(std::string_view pattern) {
  if (Trim(pattern).empty())
    return Invalid("the pattern is empty", "give one as in .gitignore, such as tmp/ or *.cache");
  MUSTER_TRY(CheckText(pattern, kMaxPathBytes));
  if (pattern.find('\n') == std::string_view::npos && std::ranges::count(Split(pattern, '/'), "..") == 0)
    return {};
  return Invalid(Quoted(pattern) + " is not one pattern within the job's directory",
                 "repeat --scratch for each");
}

Status CheckPackage(std::string_view package) {
  MUSTER_TRY(CheckText(package, kMaxPathBytes));
  if (!Trim(package).empty() && !Trim(package).starts_with('-') && Printable(package) == package) return {};
  return Invalid(Quoted(package) + " is not a package",
                 "write it like tqdm or 'numpy<3'; pip's options go in variables, such as PIP_INDEX_URL");
}

Status CheckConstraint(std::string_view constraint) {
  MUSTER_TRY(Meets({}, constraint));
  return CheckText(constraint, kMaxConstraintBytes);
}

Status CheckMetricsPatterns(const pb::JobSpec& spec) {
  MUSTER_TRY(MetricScanner::Make({spec.metrics_patterns().begin(), spec.metrics_patterns().end()}));
  return {};
}

Status CheckOnNodeLost(std::string_view choice) {
  if (choice == "restart" || choice == "wait" || choice == "fail") return {};
  return Invalid(Quoted(choice) + " is none of restart, wait and fail");
}

Status Validate(const pb::JobSpec& spec, const pb::Payload& payload) {
  if (spec.has_tune())
    return Invalid("this is an experiment, not a job", "use `muster tune submit`, or the SDK's `tune`");
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return Invalid(Format("the spec is over {} KiB", kMaxSpecBytes >> 10), "move long arguments into a file");
  }
  MUSTER_TRY(Within("name", CheckJobName(spec.name())));
  MUSTER_TRY(Within("project", CheckIdentifier(spec.project())));
  MUSTER_TRY(Within("queue", CheckIdentifier(spec.queue())));
  if (!spec.reservation().empty()) MUSTER_TRY(Within("reservation", CheckIdentifier(spec.reservation())));
  MUSTER_TRY(CheckRuntime(spec.runtime()));
  MUSTER_TRY(AtMost(std::abs(int64_t{spec.priority()}), kMaxPriority, "points of priority"));
  MUSTER_TRY(AtMost(spec.max_restarts(), kMaxRestarts, "restarts"));
  MUSTER_TRY(AtMost(spec.grace_s(), kMaxGraceSeconds, "seconds of grace"));
  MUSTER_TRY(AtMost(spec.linger_s(), kMaxGraceSeconds, "seconds of lingering"));
  for (const std::string& text : {spec.preset(), spec.manifest().kind(), spec.manifest().procs_per_node()})
    MUSTER_TRY(Within("manifest", CheckOneLine(text)));
  MUSTER_TRY(Within("manifest", CheckText(spec.manifest().rendezvous_settings(), kMaxPathBytes)));
  MUSTER_TRY(AtMost(spec.labels_size(), kMaxLabels, "labels"));
  for (const auto& [key, value] : spec.labels()) {
    MUSTER_TRY(Within("label", CheckIdentifier(key)));
    MUSTER_TRY(Within("label", CheckOneLine(value)));
  }
  if (spec.export_() != "all" && spec.export_() != "none") return Invalid("export must be all or none");
  MUSTER_TRY(Within("on_node_lost", CheckOnNodeLost(spec.on_node_lost())));
  MUSTER_TRY(ValidateRoles(spec));
  MUSTER_TRY(CheckComponents(spec));
  MUSTER_TRY(ValidateRange(spec));
  MUSTER_TRY(ValidateRecovery(spec));
  MUSTER_TRY(ValidateNodes(spec));
  MUSTER_TRY(ValidateTiming(spec));
  MUSTER_TRY(ValidateFiles(spec, payload));
  MUSTER_TRY(ValidateMetrics(spec));
  MUSTER_TRY(ValidateNotify(spec));
  return ValidatePayload(spec, payload);
}

Status ValidateStep(const pb::Step& step, const pb::StepCommand& command) {
  if (step.kind() == pb::Step::COMMAND || !pb::Step::Kind_IsValid(step.kind())) {
    return Invalid("a step is of kind EXEC, SRUN or STREAM");
  }
  MUSTER_TRY(Within("name", CheckOneLine(step.name())));
  if (step.kind() == pb::Step::STREAM && step.shape().tasks() > 1) return Invalid("a STREAM has one task");
  MUSTER_TRY(AtMost(command.ByteSizeLong(),
                    2 * kMaxEnvironmentBytes * std::clamp(command.components_size(), 1, 4),
                    "bytes of arguments and variables"));
  MUSTER_TRY(ValidateStepComponent(step.shape(), command));
  const auto& shapes = step.shape().components();
  MUSTER_TRY(AtMost(shapes.size(), kMaxComponents, "components"));
  if (shapes.size() != command.components_size())
    return Invalid("each component needs a shape and a command");
  uint64_t nodes = 0;
  uint64_t tasks = 0;
  for (int index = 0; index < shapes.size(); ++index) {
    if (!shapes[index].components().empty()) return Invalid("a component has no components");
    MUSTER_TRY(Within(Format("component {}", index),
                      ValidateStepComponent(shapes[index], command.components(index))));
    nodes += shapes[index].nodes();
    tasks += shapes[index].tasks();
  }
  return shapes.empty() || (nodes == step.shape().nodes() && tasks == step.shape().tasks())
             ? Status()
             : Invalid("its components do not add up to its nodes and tasks");
}

}  // namespace muster::jobspec
