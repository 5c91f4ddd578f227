#include "nodeagent/launch/replicas.h"

#include "common/log.h"
#include "common/text.h"

namespace muster::agent {

using supervisor::ReplicaDir;

std::string KeyOf(const pb::ReplicaId& id) {
  return Format("{}-{}-{}-{}", id.job(), id.attempt(), BaseName(id.attempt_uid()), id.position());
}

Replicas::Replicas(net::EventLoop& loop, Site site, Replica::Listener listener)
    : loop_(loop),
      site_(std::move(site)),
      listener_(std::move(listener)),
      ports_(site_.ports, RandomSeed() >> 1) {}

Status Replicas::Adopt() {
  MUSTER_TRY(MakeDirs(site_.dir));
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(site_.dir));
  for (const std::string& name : names) {
    const std::string path = Resolve(site_.dir, name);
    const auto plan = ReplicaDir(path).ReadPlan();
    if (!plan.ok() && plan.error().code == ErrorCode::kConflict) return plan.error();
    if (plan.ok() && KeyOf(plan->prepare().id()) == name && Add(*plan).Adopt(site_.boot_id)) continue;
    replicas_.erase(name);
    // At once, as the scheduler may ask for the same replica again.
    if (const Status removed = RemoveTree(path); !removed.ok()) log::Warn("{}", removed.error().Line());
  }
  return {};
}

void Replicas::Prepare(const pb::Prepare& prepare) {
  if (Replica* known = Find(KeyOf(prepare.id()))) return listener_.on_status(*known);
  pb::SupervisorPlan plan = MakePlan(prepare);
  std::vector<Port> ports;
  Status status = ReservePorts(plan, ports);
  if (const std::string trouble = Trouble(); !trouble.empty()) status = Error{ErrorCode::kFailed, trouble};
  if (prepare.user() != site_.account.name) {
    status = Error{ErrorCode::kDenied,
                   Format("its agent runs as {}, and runs no jobs of {}", site_.account.name, prepare.user()),
                   "run scheduler and agents as one user"};
  }
  Replica& replica = Add(plan);
  if (status.ok()) status = replica.Create(site_.supervisor_program, plan, ports);
  if (!status.ok()) replica.Fail(status.error());
}

std::string Replicas::Trouble() const {
  const auto free = FreeBytes(site_.dir);
  if (!free.ok()) return Printable(free.error().message);
  if (*free >> 20 >= site_.disk_reserve_mib) return "";
  return Format("its disk is full: {} has less than {} free", Printable(site_.dir),
                FormatMebibytes(site_.disk_reserve_mib));
}

void Replicas::Remove(const std::string& key) {
  Delete(replicas_.at(key)->dir());
  replicas_.erase(key);
}

Replica* Replicas::Find(const std::string& key) {
  const auto found = replicas_.find(key);
  return found == replicas_.end() ? nullptr : found->second.get();
}

pb::SupervisorPlan Replicas::MakePlan(const pb::Prepare& prepare) const {
  pb::SupervisorPlan plan;
  plan.set_format_version(supervisor::kDirFormatVersion);
  plan.set_boot_id(site_.boot_id);
  *plan.mutable_prepare() = prepare;
  plan.mutable_prepare()->add_make_dirs(site_.cache_dir);
  const Account& account = site_.account;
  plan.mutable_login_env()->insert({{"HOME", account.home},
                                    {"USER", account.name},
                                    {"LOGNAME", account.name},
                                    {"SHELL", account.shell},
                                    {"PATH", kDefaultPath}});
  (*plan.mutable_node_env())["MUSTER_CACHE_DIR"] = site_.cache_dir;
  (*plan.mutable_node_env())[supervisor::kDirVariable] = Resolve(site_.dir, KeyOf(prepare.id()));
  return plan;
}

Status Replicas::ReservePorts(pb::SupervisorPlan& plan, std::vector<Port>& ports) {
  while (ports.size() < plan.prepare().ports()) {
    MUSTER_ASSIGN(Port port, ports_.Reserve());
    plan.add_ports(port.number);
    ports.push_back(std::move(port));
  }
  return {};
}

Replica& Replicas::Add(const pb::SupervisorPlan& plan) {
  const std::string key = KeyOf(plan.prepare().id());
  return *(replicas_[key] = std::make_unique<Replica>(loop_, worker_, listener_,
                                                      ReplicaDir(Resolve(site_.dir, key)), plan));
}

void Replicas::Delete(const ReplicaDir& dir) {
  dir.Disown();
  worker_.Post([path = dir.path()] {
    if (const Status removed = RemoveTree(path); !removed.ok()) log::Warn("{}", removed.error().Line());
  });
}

}  // namespace muster::agent
