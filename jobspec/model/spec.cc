#include "jobspec/model/spec.h"

#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/files.h"
#include "jobspec/model/gpus.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/runtimes.h"

namespace muster::jobspec {
namespace {

// The script or module that an interpreter or a launcher is given, or else the program itself.
std::string ScriptOf(const std::vector<std::string_view>& words) {
  constexpr std::array kLaunchers = {"python", "pypy",  "torchrun",   "accelerate", "deepspeed", "uv",
                                     "poetry", "conda", "micromamba", "mpirun",     "mpiexec",   "horovodrun",
                                     "sh",     "bash",  "zsh",        "Rscript",    "julia",     "env"};
  constexpr std::array kEndings = {".py", ".sh", ".R", ".jl"};
  std::string program = BaseName(words[0]);
  program.resize(program.find_last_not_of("0123456789.") + 1);
  if (std::ranges::count(kLaunchers, program) == 0) return std::string(words[0]);
  for (size_t at = 1; at < words.size() && words[at] != "-c"; ++at) {
    const std::string_view word = words[at];
    if (word.starts_with('-') || word.find_first_of("= \n") != std::string_view::npos) continue;
    const bool is_module = words[at - 1] == "-m" && !word.starts_with("torch.distributed");
    if (is_module ||
        std::ranges::any_of(kEndings, [&](const char* ending) { return word.ends_with(ending); }))
      return std::string(word);
  }
  return std::string(words[0]);
}

// A line for the shell counts only if it runs one command.
std::string ProgramOf(const pb::RoleSpec& role) {
  if (role.command_size() != 3 || role.command(0) != "/bin/sh" || role.command(1) != "-c")
    return ScriptOf({role.command().begin(), role.command().end()});
  const std::string_view line = Trim(role.command(2));
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  const bool is_plain = line.find_first_of(";&|\n") == std::string_view::npos &&
                        word.find_first_of("=$'\"({") == std::string_view::npos;
  return is_plain ? ScriptOf(Split(line.substr(0, line.find('\t')), ' ')) : role.command(0);
}

std::string DefaultName(const pb::JobSpec& spec) {
  std::string program = spec.script();
  if (program.empty() && spec.roles_size() > 0 && spec.roles(0).command_size() > 0) {
    program = ProgramOf(spec.roles(0));
  }
  if (program.empty() && spec.roles_size() > 0) {
    program = BaseName(spec.roles(0).image());
    program.resize(std::min(program.find_first_of(":@"), program.size()));
  }
  // A whole command line in quotes, or an assignment in the program's place, must not show to everybody.
  program.resize(std::min({program.find(" -"), program.find('='), program.size()}));
  const std::string name = Shorten(Printable(BaseName(program)), kMaxNameBytes / 4);
  if (name.empty()) return spec.alloc() ? "alloc" : "job";
  // It must not be taken for an id.
  return name.find_first_not_of("0123456789_") == std::string::npos ? "job-" + name : name;
}

void ApplyDefaults(pb::RoleSpec& role, const std::string& runtime) {
  if (role.name().empty()) role.set_name(std::string(kDefaultRole));
  if (role.runtime().empty()) role.set_runtime(runtime);
  if (role.replicas() == 0) role.set_replicas(1);
  if (CheckRuntime(role.runtime()).ok() && FindRuntime(role.runtime()).runs_once) {
    if (role.tasks() == 0) role.set_tasks(role.procs() > 0 ? role.procs() : std::max(role.gpus(), 1U));
    role.set_procs(1);
  }
  if (role.procs() == 0) {
    role.set_procs(1);
    role.set_starts_own_workers(role.gpus() > 1);
  }
  if (role.cpus() == 0 && role.gpus() == 0) role.set_cpus(SlotsOf(role));
}

std::string DescribeRole(const pb::RoleSpec& role) {
  std::string text =
      (IsElastic(role) ? Format("{} to ", role.min_replicas()) : "") +
      Count(std::max(role.replicas(), role.max_replicas()), role.spread() ? "node" : "replica") + " x " +
      DescribeNeeds(role);
  if (role.procs() > 1) text += Format(", {} processes{}", role.procs(), role.replicas() > 1 ? " each" : "");
  if (role.tasks() > 1) text += Format(", {} tasks{}", role.tasks(), role.replicas() > 1 ? " each" : "");
  return text;
}

}  // namespace

void ApplyDefaults(pb::JobSpec& spec) {
  if (spec.name().empty()) spec.set_name(DefaultName(spec));
  if (spec.project().empty()) spec.set_project("default");
  if (spec.queue().empty()) spec.set_queue(std::string(kDefaultQueue));
  if (spec.runtime().empty()) spec.set_runtime(std::string(kDefaultRuntime));
  if (spec.export_().empty()) spec.set_export_("all");
  if (spec.on_node_lost().empty()) spec.set_on_node_lost("restart");
  if (spec.sync().empty()) spec.set_sync("auto");
  if (!spec.has_grace_s()) spec.set_grace_s(kDefaultGraceSeconds);
  for (pb::RoleSpec& role : *spec.mutable_roles()) ApplyDefaults(role, spec.runtime());
  // Only Ray's head runs the command.
  const auto head = std::ranges::find(*spec.mutable_roles(), kRayRuntime, &pb::RoleSpec::runtime);
  if (head == spec.mutable_roles()->end() || std::ranges::any_of(spec.roles(), &pb::RoleSpec::leader)) return;
  head->set_leader(true);
  head->set_only_first_leads(true);
}

uint32_t ReportingRank(const pb::JobSpec& spec) {
  // There only the first replica runs the command.
  if (spec.roles(0).tasks() > 0) return 0;
  const bool has_leader = std::ranges::any_of(spec.roles(), &pb::RoleSpec::leader);
  uint32_t rank = 0;
  for (const pb::RoleSpec& role : spec.roles()) {
    if (has_leader ? role.leader() : !role.service()) break;
    rank += role.replicas() * role.procs();
  }
  return rank;
}

void ShrinkToLeast(pb::JobSpec& spec) {
  for (pb::RoleSpec& role : *spec.mutable_roles()) {
    if (IsElastic(role)) role.set_replicas(role.min_replicas());
  }
}

int RoleWithSpares(const pb::JobSpec& spec) {
  const auto role = std::ranges::max_element(spec.roles(), {}, [](const pb::RoleSpec& each) {
    return std::pair(uint64_t{each.gpus()} * each.replicas(), each.replicas());
  });
  return static_cast<int>(role - spec.roles().begin());
}

pb::JobSpec WithSpares(pb::JobSpec spec) {
  pb::RoleSpec& role = *spec.mutable_roles(RoleWithSpares(spec));
  role.set_replicas(role.replicas() + spec.spares());
  role.set_spread(true);
  return spec;
}

int FirstPositionOf(const pb::JobSpec& spec, int role) {
  uint32_t position = 0;
  for (int before = 0; before < role; ++before) position += spec.roles(before).replicas();
  return static_cast<int>(position);
}

uint64_t CountReplicas(const pb::JobSpec& spec) {
  uint64_t count = 0;
  for (const pb::RoleSpec& role : spec.roles()) count += role.replicas();
  return count;
}

uint64_t CountProcesses(const pb::JobSpec& spec) {
  uint64_t count = 0;
  for (const pb::RoleSpec& role : spec.roles()) count += uint64_t{role.replicas()} * role.procs();
  return count;
}

const pb::RoleSpec& RoleOf(const pb::JobSpec& spec, const pb::Replica& replica) {
  const auto role = std::ranges::find(spec.roles(), replica.role(), &pb::RoleSpec::name);
  MUSTER_CHECK(role != spec.roles().end());
  return *role;
}

std::string ProcessLabel(const pb::Replica& replica, uint32_t rank) {
  return replica.procs() > 1 ? Format("{}:{}", replica.name(), rank - replica.first_rank()) : replica.name();
}

uint32_t SlotsOf(const pb::RoleSpec& role) { return std::max(role.tasks(), role.procs()); }

std::string PortVariable(std::string_view name) {
  return "MUSTER_PORT_" + ReplaceAll(ReplaceAll(Upper(name), "-", "_"), ".", "_");
}

bool IsFinal(pb::JobState::Value state) {
  return state == pb::JobState::SUCCEEDED || state == pb::JobState::FAILED ||
         state == pb::JobState::CANCELLED;
}

std::set<std::string> SecretsOf(const pb::RoleSpec& role) {
  std::set<std::string> names(role.secrets().begin(), role.secrets().end());
  if (!role.registry_auth().empty()) names.insert(role.registry_auth());
  return names;
}

std::string DescribeNeeds(const pb::RoleSpec& role) {
  std::vector<std::string> needs;
  if (role.gpus() > 0) needs.push_back(CountGpus(Milligpus(role), role.gpu_type()));
  if (role.cpus() > 0) needs.push_back(Count(role.cpus(), "CPU"));
  if (role.memory_mib() > 0) needs.push_back(FormatMebibytes(role.memory_mib()));
  if (role.all_memory()) needs.emplace_back("all memory");
  if (role.all_gpus()) needs.emplace_back("the whole node");
  return Join(needs, ", ");
}

std::string DescribeRequest(const pb::JobSpec& spec) {
  std::vector<std::string> roles;
  for (const pb::RoleSpec& role : spec.roles()) {
    roles.push_back((spec.roles_size() > 1 ? role.name() + ": " : "") + DescribeRole(role));
  }
  return Join(roles, "; ");
}

Result<uint32_t> NamedPort(const pb::JobSpec& spec, const pb::Replica& replica, const std::string& name) {
  const auto& names = RoleOf(spec, replica).ports();
  const auto found = std::ranges::find(names, Lower(name), Lower);
  if (found == names.end()) {
    return Invalid(
        "the job has no port named " + Quoted(name),
        names.empty() ? "give a number, or submit with --port NAME" : "it has " + Join(names, ", "));
  }
  if (replica.ports_size() < names.size()) return Error{ErrorCode::kConflict, "the job is restarting"};
  return *(replica.ports().end() - (names.end() - found));
}

}  // namespace muster::jobspec
