#include "jobspec/model/runtimes.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::jobspec {
namespace {

uint32_t NoPorts(const Member& /*member*/) { return 0; }

std::string FirstEndpoint(const pb::Replica& replica) {
  return HostAndPort(replica.address(), std::to_string(replica.ports(0)));
}

void AddReducerVariables(const Member& member, RuntimeVariables& out) {
  out.shared["MUSTER_REDUCER_ADDRESS"] = FirstEndpoint(member.attempt.replicas(member.position));
}

constexpr std::array kMpiLinks = {kRemoteShell};

constexpr std::array kRuntimes = {
    Runtime{"torch", "PyTorch: `python train.py` and a bare `torchrun train.py` find their peers", TorchPorts,
            AddTorchVariables},
    Runtime{"tensorflow", "TensorFlow: TF_CONFIG, by the roles chief, worker, ps and evaluator",
            PortForEachProcess, AddTensorflowVariables},
    Runtime{"jax", "JAX: the coordinator's address, and each process's number", JaxPorts, AddJaxVariables},
    Runtime{"xgboost", "XGBoost: the DMLC_* variables, for a tracker in the first process", XgboostPorts,
            AddXgboostVariables},
    Runtime{"vertex", "Vertex AI's CLUSTER_SPEC, TF_CONFIG and AIP_* variables", PortForEachProcess,
            AddVertexVariables},
    Runtime{"plain", "Any program: only the MUSTER_* variables tell of its peers", NoPorts,
            [](const Member&, RuntimeVariables&) {}},
    Runtime{"mpi", "Open MPI and MPICH: the command runs once, and its `mpirun` starts the ranks", NoPorts,
            AddMpiVariables, true, kMpiLinks},
    Runtime{kRayRuntime, "Ray: the replicas form a Ray cluster, and the command runs once, on its head",
            RayPorts, AddRayVariables},
    Runtime{kSlurmRuntime,
            "Slurm's variables and commands: the command runs once, and its `srun` starts the tasks", NoPorts,
            AddScriptVariables, true, kSlurmCommands},
    Runtime{kReducerRuntime, "For a role that runs `muster-reducer`: the others find it in MUSTER_REDUCERS",
            PortForEachProcess, AddReducerVariables},
};

}  // namespace

std::string HostAndPort(const std::string& address, const std::string& port) {
  return (address.find(':') == std::string::npos ? address : "[" + address + "]") + ":" + port;
}

std::string ExpandReferences(std::string_view text, const Variables& variables) {
  std::string expanded;
  for (size_t at = 0; at < text.size() && expanded.size() <= kMaxArgumentBytes; ++at) {
    const size_t close =
        text.substr(at).starts_with("$(") ? text.substr(at, kMaxNameBytes).find(')') : std::string_view::npos;
    if (close == std::string_view::npos) {
      expanded += text[at];
      if (text.substr(at).starts_with("$$")) ++at;
      continue;
    }
    const auto value = variables.find(std::string(text.substr(at + 2, close - 2)));
    expanded += value == variables.end() ? text.substr(at, close + 1) : value->second;
    at += close;
  }
  return expanded;
}

std::string ReducerAddresses(const Member& member) {
  std::vector<std::string> addresses;
  int position = 0;
  for (const pb::RoleSpec& role : member.spec.roles()) {
    const int end = position + static_cast<int>(role.replicas());
    for (; role.runtime() == kReducerRuntime && position < end; ++position)
      addresses.push_back(FirstEndpoint(member.attempt.replicas(position)));
    position = end;
  }
  return Join(addresses, ",");
}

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
