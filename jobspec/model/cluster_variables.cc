#include <algorithm>
#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// Frameworks that list all their tasks in JSON. Roles' names and addresses need no escapes there.

struct Cluster {
  // Addresses with ports, by the type of task.
  std::map<std::string, std::vector<std::string>> tasks;
  size_t size = 0;
  std::string own_type;
  // Of the replica's first process.
  size_t own_index = 0;
};

Cluster Survey(const Member& member, std::string_view runtime, std::string (*type_of)(const std::string&)) {
  Cluster cluster;
  for (const pb::Replica& replica : member.attempt.replicas()) {
    if (RoleOf(member.spec, replica).runtime() != runtime) continue;
    std::vector<std::string>& tasks = cluster.tasks[type_of(replica.role())];
    if (&replica == &member.attempt.replicas(member.position)) {
      cluster.own_type = type_of(replica.role());
      cluster.own_index = tasks.size();
    }
    for (int local = 0; std::cmp_less(local, replica.procs()); ++local) {
      tasks.push_back(HostAndPort(replica.address(), std::to_string(replica.ports(local))));
    }
    cluster.size += replica.procs();
  }
  return cluster;
}

std::string TasksJson(const Cluster& cluster, bool sparse) {
  std::vector<std::string> types;
  for (const auto& [type, tasks] : cluster.tasks) {
    if (sparse && type == "worker" && cluster.own_type == type) {
      types.push_back(Format(R"("worker":{{"{}":"{}"}})", cluster.own_index, tasks[cluster.own_index]));
    } else if (!sparse || type == "ps" || type == cluster.own_type) {
      types.push_back(Format(R"("{}":["{}"])", type, Join(tasks, R"(",")")));
    }
  }
  return Join(types, ",");
}

void Describe(const Cluster& cluster, const char* variable, bool sparse, RuntimeVariables& out) {
  const std::string tasks = TasksJson(cluster, sparse);
  for (size_t local = 0; local < out.per_process.size(); ++local) {
    out.per_process[local][variable] =
        Format(R"({{"{}":{{{}}},"task":{{"type":"{}","index":{}}}{}}})", sparse ? "sparseCluster" : "cluster",
               tasks, cluster.own_type, cluster.own_index + local, sparse ? "" : R"(,"environment":"cloud")");
  }
}

std::string TensorflowType(const std::string& role) {
  constexpr std::array kOfPools = {"chief", "worker", "ps", "evaluator"};
  for (size_t pool = 0; pool < kOfPools.size(); ++pool) {
    if (role == Format("workerpool{}", pool)) return kOfPools.at(pool);
  }
  return role == kDefaultRole ? "worker" : Lower(role);
}

std::string PoolOf(const std::string& role) { return role == kDefaultRole ? "workerpool0" : role; }

}  // namespace

uint32_t PortForEachProcess(const Member& member) { return member.attempt.replicas(member.position).procs(); }

void AddTensorflowVariables(const Member& member, RuntimeVariables& out) {
  const Cluster cluster = Survey(member, "tensorflow", TensorflowType);
  const pb::Manifest& manifest = member.spec.manifest();
  if (manifest.kind() != "TFJob" || cluster.size > 1)
    Describe(cluster, "TF_CONFIG", manifest.dynamic_workers(), out);
}

void AddVertexVariables(const Member& member, RuntimeVariables& out) {
  Describe(Survey(member, "vertex", TensorflowType), "TF_CONFIG", false, out);
  const Cluster cluster = Survey(member, "vertex", PoolOf);
  Describe(cluster, "CLUSTER_SPEC", false, out);
  out.shared.insert({{"CLOUD_ML_JOB_ID", std::to_string(member.job)},
                     {"AIP_MODEL_DIR", OutputDir(member.files_dir) + "/"},
                     {"AIP_CHECKPOINT_DIR", CheckpointDir(member.files_dir) + "/"},
                     {"AIP_TENSORBOARD_LOG_DIR", OutputDir(member.files_dir) + "/logs/"}});
  // The first two pools are PyTorch's ranks.
  std::vector<const pb::Replica*> ranks;
  for (const pb::Replica& replica : member.attempt.replicas()) {
    const pb::RoleSpec& role = RoleOf(member.spec, replica);
    if (role.runtime() == "vertex" && !role.service()) ranks.push_back(&replica);
  }
  const pb::Replica& own = member.attempt.replicas(member.position);
  const auto rank = std::ranges::find(ranks, &own);
  if (rank == ranks.end()) return;
  out.shared.insert({{"MASTER_ADDR", ranks[0]->address()},
                     {"MASTER_PORT", std::to_string(ranks[0]->ports(0))},
                     {"RANK", std::to_string(rank - ranks.begin())},
                     {"WORLD_SIZE", std::to_string(ranks.size())},
                     // Left alone, torchrun's rendezvous goes by the hosts' names.
                     {"PET_LOCAL_ADDR", own.address()},
                     {"PET_RDZV_CONF", Format("is_host={:d}", rank == ranks.begin())}});
}

}  // namespace muster::jobspec
