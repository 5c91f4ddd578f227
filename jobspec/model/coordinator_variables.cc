#include <algorithm>

#include "common/base/text.h"
#include "jobspec/model/frameworks.h"
#include "jobspec/model/spec.h"

namespace muster::jobspec {
namespace {

// Frameworks whose first process hosts a coordinator.

using std::to_string;

struct World {
  // Those of one runtime.
  std::vector<const pb::Replica*> replicas;
  uint32_t size = 0;
  // Of the replica's first process.
  uint32_t own_rank = 0;
};

World Survey(const Member& member, std::string_view runtime) {
  World world;
  for (const pb::Replica& replica : member.attempt.replicas()) {
    if (RoleOf(member.spec, replica).runtime() != runtime) continue;
    if (&replica == &member.attempt.replicas(member.position)) world.own_rank = world.size;
    world.replicas.push_back(&replica);
    world.size += replica.procs();
  }
  return world;
}

bool IsFirst(const Member& member, std::string_view runtime) {
  uint32_t position = 0;
  for (const pb::RoleSpec& role : member.spec.roles()) {
    if (role.runtime() == runtime) break;
    position += role.replicas();
  }
  return std::cmp_equal(position, member.position);
}

void Number(const char* variable, uint32_t first, RuntimeVariables& out) {
  for (Variables& own : out.per_process) own[variable] = to_string(first++);
}

}  // namespace

uint32_t JaxPorts(const Member& member) { return IsFirst(member, "jax") ? 1 : 0; }

void AddJaxVariables(const Member& member, RuntimeVariables& out) {
  const World world = Survey(member, "jax");
  const std::string& address = world.replicas[0]->address();
  const std::string port = to_string(world.replicas[0]->ports(0));
  out.shared.insert({{"JAX_COORDINATOR_ADDRESS", HostAndPort(address, port)},
                     {"JAX_NUM_PROCESSES", to_string(world.size)}});
  Number("JAX_PROCESS_ID", world.own_rank, out);
  // Or each process would take them all.
  const int gpus = member.attempt.replicas(member.position).gpus_size();
  if (gpus > 1 && std::cmp_equal(gpus, out.per_process.size())) Number("JAX_LOCAL_DEVICE_IDS", 0, out);
  if (member.spec.manifest().kind() != "JAXJob") return;
  out.shared.insert({{"COORDINATOR_ADDRESS", address},
                     {"COORDINATOR_PORT", port},
                     {"NUM_PROCESSES", to_string(world.size)}});
  Number("PROCESS_ID", world.own_rank, out);
}

uint32_t XgboostPorts(const Member& member) { return IsFirst(member, "xgboost") ? 2 : 0; }

void AddXgboostVariables(const Member& member, RuntimeVariables& out) {
  const World world = Survey(member, "xgboost");
  const pb::Replica& first = *world.replicas[0];
  const std::string& kind = member.spec.manifest().kind();
  if (kind != "XGBoostJob") {
    const uint32_t workers = world.size * (kind == "TrainJob" ? std::max(first.gpus_size(), 1) : 1);
    out.shared.insert({{"DMLC_TRACKER_URI", first.address()},
                       {"DMLC_TRACKER_PORT", to_string(first.ports(0))},
                       {"DMLC_NUM_WORKER", to_string(workers)}});
    return Number("DMLC_TASK_ID", world.own_rank, out);
  }
  out.shared.insert({{"MASTER_ADDR", first.address()},
                     {"MASTER_PORT", to_string(first.ports(0))},
                     {"WORLD_SIZE", to_string(world.size)}});
  Number("RANK", world.own_rank, out);
  if (world.replicas.size() == 1) return;
  std::vector<std::string> workers;
  for (const pb::Replica* worker : std::span(world.replicas).subspan(1)) workers.push_back(worker->address());
  // The operator has one port for all workers, so only the first replica's node keeps it free.
  out.shared.insert({{"WORKER_ADDRS", Join(workers, ",")}, {"WORKER_PORT", to_string(first.ports(1))}});
}

}  // namespace muster::jobspec
