#include "jobspec/model/runtimes.h"

#include <algorithm>
#include <array>

#include <arpa/inet.h>
#include <bit>
#include "common/format.h"
#include "common/text.h"
#include "jobspec/model/slurm_variables.h"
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

uint32_t TorchPorts(const Member& member) { return SurveyTorch(member).master == member.position ? 1 : 0; }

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

void AddTorchVariables(const Member& member, RuntimeVariables& out) {
  const TorchWorld world = SurveyTorch(member);
  const pb::Replica& master = member.attempt.replicas(world.master);
  const pb::Replica& replica = member.attempt.replicas(member.position);
  const pb::RoleSpec& role = RoleOf(member.spec, replica);
  for (const std::string prefix : {"", "PET_"}) {
    out.shared.insert({{prefix + "MASTER_ADDR", master.address()},
                       {prefix + "MASTER_PORT", to_string(master.ports(0))},
                       {prefix + "NODE_RANK", to_string(world.node_rank)}});
  }
  out.shared.insert({{"PET_NNODES", to_string(world.nodes)},
                     {"PET_NPROC_PER_NODE", to_string(std::max(role.gpus(), 1U))},
                     {"PET_LOCAL_ADDR", replica.address()}});
  out.defaults.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (!role.starts_own_workers()) AddWorkerVariables(member, world, out);
}

// Left alone, Open MPI tries every interface, and hangs on a bridge that has one address on all nodes. All
// nodes get this one value, so where their interfaces differ in name it is the smallest subnet that has them.
std::string MpiNetwork(const pb::Attempt& attempt) {
  constexpr int kFewestBits = 8;
  const pb::Replica& first = attempt.replicas(0);
  const auto number = [](const pb::Replica& replica) { return ntohl(inet_addr(replica.address().c_str())); };
  bool is_uniform = true;
  int bits = 32;
  for (const pb::Replica& replica : attempt.replicas()) {
    is_uniform &= replica.interface() == first.interface();
    bits = std::min(bits, std::countl_zero(number(replica) ^ number(first)));
  }
  if (is_uniform) return first.interface();
  return bits < kFewestBits || number(first) == INADDR_NONE ? "" : Format("{}/{}", first.address(), bits);
}

// Open MPI refuses to be told both which interfaces to use and which not to.
bool ExcludesInterfaces(const pb::RoleSpec& role) {
  const auto does = [](const std::string& text) { return text.find("_if_exclude") != std::string::npos; };
  return std::ranges::any_of(role.command(), does) ||
         std::ranges::any_of(role.env(), [&](const auto& entry) { return does(entry.first); });
}

// Made-up names, or replicas that share a host would be one node to mpirun.
void AddMpiVariables(const Member& member, RuntimeVariables& out) {
  const pb::Replica& own = member.attempt.replicas(member.position);

  int position = 0;
  for (const pb::Replica& replica : member.attempt.replicas()) {
    const pb::RoleSpec& role = RoleOf(member.spec, replica);
    const std::string host = &replica == &own ? "localhost" : Format("{}{}", kMpiHostPrefix, position);
    ++position;
    if (role.runtime() != "mpi") continue;

    out.files["mpi-hosts"] += Format("{} slots={}\n", host, role.tasks());
  }
  // Open MPI 4's names, then 5's.
  for (const char* name : {"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"})
    out.shared[name] = own.dir() + "/mpi-hosts";
  for (const char* name : {"OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"})
    out.shared[name] = kRemoteShell;
  for (const char* name : {"OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn",
                           "OMPI_MCA_orte_leave_session_attached", "PRTE_MCA_prte_leave_session_attached",
                           "OMPI_MCA_if_base_do_not_resolve", "PRTE_MCA_prte_do_not_resolve"}) {
    out.shared[name] = "1";
  }
  if (const std::string network = MpiNetwork(member.attempt);
      !network.empty() && !ExcludesInterfaces(RoleOf(member.spec, own))) {
    for (const char* name :
         {"OMPI_MCA_oob_tcp_if_include", "OMPI_MCA_btl_tcp_if_include", "PRTE_MCA_prte_if_include"})
      out.defaults[name] = network;
  }
  // Two jobs on an unconfined node would both take its first cores.
  out.defaults["OMPI_MCA_hwloc_base_binding_policy"] = out.defaults["PRTE_MCA_hwloc_default_binding_policy"] =
      "none";
  // In a container everybody shows as root.
  if (RoleOf(member.spec, own).image().empty()) return;
  out.defaults["OMPI_ALLOW_RUN_AS_ROOT"] = out.defaults["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1";
}

uint32_t NoPorts(const Member& /*member*/) { return 0; }

constexpr std::array kMpiLinks = {kRemoteShell};
constexpr auto kSlurmLinks = std::to_array<std::string_view>(
    {"sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"});

constexpr std::array kRuntimes = {
    Runtime{"torch", "PyTorch: `python train.py` and a bare `torchrun train.py` find their peers", TorchPorts,
            AddTorchVariables},
    Runtime{"plain", "Any program: only the MUSTER_* variables tell of its peers", NoPorts,
            [](const Member&, RuntimeVariables&) {}},
    Runtime{"mpi", "Open MPI: the command runs once, and its `mpirun` starts the ranks", NoPorts,
            AddMpiVariables, true, kMpiLinks},
    Runtime{kSlurmRuntime,
            "Slurm's variables and commands: the command runs once, and its `srun` starts the tasks", NoPorts,
            AddScriptVariables, true, kSlurmLinks},
};

}  // namespace

std::span<const Runtime> Runtimes() { return kRuntimes; }

Status CheckRuntime(std::string_view name) {
  std::vector<std::string> names;
  for (const Runtime& runtime : kRuntimes) {
    if (runtime.name == name) return {};
    names.emplace_back(runtime.name);
  }
  return Invalid("there is no runtime " + Quoted(name),
                 DidYouMean(name, names, "the runtimes are " + Join(names, ", ")));
}

const Runtime& FindRuntime(std::string_view name) {
  const auto* const runtime = std::ranges::find(kRuntimes, name, &Runtime::name);
  MUSTER_CHECK(runtime != kRuntimes.end());
  return *runtime;
}

}  // namespace muster::jobspec
