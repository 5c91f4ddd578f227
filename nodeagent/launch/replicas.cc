#include "nodeagent/launch/replicas.h"

#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/net/address.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/mount_point.h"
#include "nodeagent/contract/shared_shm.h"
#include "nodeagent/launch/caches.h"
#include "nodeagent/launch/gpu_plan.h"
#include "nodeagent/launch/link_probe.h"

namespace muster::agent {

using supervisor::ReplicaDir;

namespace {

// For a replica that has run, but whose plan cannot be read: ends its processes, and moves its user's files
// to where unsent files are kept. Returns false if they are still in place.
bool SetAsideDamaged(const std::string& path, const std::string& kept_dir) {
  supervisor::KillMarked(Format("{}={}", supervisor::kDirVariable, path), {});
  const std::string files = ReplicaDir(path).UserDir();
  struct stat status{};
  if (lstat(files.c_str(), &status) != 0) return true;
  const std::string to = Format("{}/{}@{}", kept_dir, BaseName(path), LookUpAccount(status.st_uid).name);
  const bool is_moved = rename(files.c_str(), to.c_str()) == 0;
  log::Warn("{}/plan is missing or damaged; that replica's files are in {}", path, is_moved ? to : files);
  return is_moved;
}

}  // namespace

Replicas::Replicas(net::EventLoop& loop, NodeContext node_context, GpuMonitor& gpus,
                   Replica::Listener listener)
    : loop_(loop),
      node_context_(std::move(node_context)),
      gpus_(gpus),
      listener_(std::move(listener)),
      trim_(loop),
      ports_(node_context_.ports, RandomSeed() >> 1),
      fork_server_(node_context_.programs_dir + "/muster-supervisor"),
      parking_(loop, {listener_.on_spare, std::bind_front(&Replicas::OnPlaceGone, this)}) {
  listener_.on_status = [this, on_status = listener_.on_status](Replica& replica) {
    if (auto place = replica.LeavePlace()) parking_.Add(std::move(*place));
    // The scheduler takes a place that was kept for this replica to have been used.
    if (replica.has_ended() && !replica.was_created()) parking_.Unpark(replica.report().id().job());
    on_status(replica);
  };
}

Status Replicas::Adopt() {
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(node_context_.dir));
  for (const std::string& name : names) {
    const std::string path = Resolve(node_context_.dir, name);
    const auto plan = ReplicaDir(path).ReadPlan();
    if (!plan.ok() && plan.error().code == ErrorCode::kConflict) return plan.error();
    const std::string key = plan.ok() ? KeyOf(plan->prepare().id()) : "";
    // A crash may have left a parked replica's records in two directories.
    if (replicas_.contains(key)) ReplicaDir(path).Disown();
    if (plan.ok() && !plan->prepare().has_spare() && !replicas_.contains(key)) {
      if (Add(*plan, path).Adopt(node_context_.boot_id)) continue;
      replicas_.erase(key);
    }
    ReplicaDir(path).ReclaimUserDir();
    if (plan.ok()) supervisor::DropSharedShm(ReplicaDir(path), plan->prepare().id());
    if (ReplicaDir(path).HasStart() && !SetAsideDamaged(path, DirName(node_context_.dir) + "/kept")) continue;
    // At once, as the scheduler may ask for the same replica again.
    if (const Status removed = supervisor::RemoveUserTree(path); !removed.ok())
      log::Warn("{}", removed.error().Line());
  }
  return {};
}

void Replicas::Prepare(const pb::Prepare& prepare) {
  if (Replica* known = Find(KeyOf(prepare.id()))) return listener_.on_status(*known);
  const auto plan = std::make_shared<pb::SupervisorPlan>(MakePlan(prepare));
  const auto ports = std::make_shared<std::vector<Port>>();
  Status status = CheckUser(prepare.user());
  if (status.ok()) status = ReservePorts(*plan, *ports);
  if (const std::string trouble = Trouble(); !trouble.empty()) status = Error{ErrorCode::kFailed, trouble};
  Replica& added = Add(*plan, plan->node_env().at(supervisor::kDirVariable));
  if (!status.ok()) return added.Fail(status.error());
  const auto create = [this, plan, ports] {
    parking_.AfterClearing(plan->prepare().id().job(), [this, plan, ports] { Create(*plan, *ports); });
  };
  const auto go_on = [this, create, plan] {
    const auto& uuids = plan->prepare().placement().gpus();
    const bool has_real_gpus =
        std::ranges::any_of(uuids, [&](const std::string& uuid) { return gpus_.readings().contains(uuid); });
    has_real_gpus ? gpus_.Refresh({uuids.begin(), uuids.end()}, create) : create();
  };
  prepare.has_rendezvous() ? ProbeRendezvous(prepare.rendezvous(), KeyOf(prepare.id()), go_on) : go_on();
}

void Replicas::Create(pb::SupervisorPlan& plan, std::vector<Port>& ports) {
  Replica* replica = Find(KeyOf(plan.prepare().id()));
  if (replica == nullptr || replica->has_ended()) return;
  Status created = CheckGpus(plan.prepare().placement());
  if (created.ok()) created = PlanGpus(plan);
  if (!created.ok()) return replica->Fail(created.error());
  if (auto place = parking_.Take(plan.prepare())) {
    ports.clear();
    created = replica->Succeed(std::move(*place), plan);
  } else {
    created = replica->Create(fork_server_, plan, ports);
  }
  if (!created.ok()) replica->Fail(created.error());
  // What another role has left here is of no use.
  parking_.Unpark(plan.prepare().id().job());
}

Status Replicas::PlanGpus(pb::SupervisorPlan& plan) {
  return PlanGpuAccess(resources(), std::bind_front(&GpuMonitor::NumberOf, &gpus_), plan);
}

void Replicas::PrepareSpare(const pb::Prepare& prepare) {
  if (parking_.UpdateSpare(prepare)) return;
  parking_.Unpark(prepare.id().job());
  pb::SupervisorPlan plan = MakePlan(prepare);
  const std::string path =
      Format("{}/{}-spare-{}", node_context_.dir, prepare.id().job(), Hex(RandomBytes(4)));
  (*plan.mutable_node_env())[supervisor::kDirVariable] = path;
  Parking::Place place{ReplicaDir(path), std::move(plan), Fd()};
  const auto start = [&]() -> Status {
    MUSTER_TRY(CheckUser(prepare.user()));
    MUSTER_TRY(PlanGpus(place.plan));
    return StartSupervisor(fork_server_, {}, place);
  };
  const Status started = start();
  if (started.ok()) return parking_.Add(std::move(place));
  OnPlaceGone(place);
  pb::SpareReport report;
  report.set_job(prepare.id().job());
  report.set_error(Printable(started.error().Line()));
  listener_.on_spare(report);
}

void Replicas::ProbeRendezvous(const pb::LinkTarget& target, const std::string& key, const net::Task& then) {
  std::thread([this, target, key, then] {
    loop_.Post([this, target, key, then, reached = LinkProbe(target).Await()] {
      Replica* replica = Find(key);
      if (replica == nullptr || replica->has_ended()) return;
      if (reached.ok()) return then();
      replica->Fail({ErrorCode::kDenied,
                     Format("it cannot reach the rendezvous on {} at {}, port {}: {}", target.node(),
                            target.address(), target.port(), reached.error().message)},
                    target.node());
    });
  }).detach();
}

Status Replicas::CheckUser(const std::string& user) const {
  if (node_context_.account.uid != 0 && user != node_context_.account.name) {
    return Error{ErrorCode::kDenied,
                 Format("its agent runs as {}, and runs no jobs of {}", node_context_.account.name, user),
                 "run the agent as root"};
  }
  if (node_context_.account.uid == 0 && user == node_context_.account.name && !node_context_.allow_root) {
    return Error{ErrorCode::kDenied, "it runs no jobs as root",
                 "submit as another user, or set `allow_root: true` in its agent's configuration"};
  }
  return {};
}

Status Replicas::CheckGpus(const pb::Placement& placement) const {
  for (const pb::Gpu& gpu : node_context_.resources.inventory.gpus()) {
    const auto reading = gpus_.readings().find(gpu.uuid());
    if (reading == gpus_.readings().end() || std::ranges::count(placement.gpus(), gpu.uuid()) == 0) continue;
    if (!reading->second.unready().empty())
      return Error{ErrorCode::kFailed,
                   Format("GPU {} is not ready: {}", gpu.index(), reading->second.unready())};
    if (!reading->second.busy().empty())
      return Error{ErrorCode::kFailed, Format("GPU {} is not free: {}", gpu.index(), reading->second.busy())};
  }
  return {};
}

GpuMonitor::Holders Replicas::GpuHolders() const {
  GpuMonitor::Holders holders;
  for (const auto& [key, replica] : replicas_) {
    const auto supervisor = static_cast<pid_t>(replica->report().status().supervisor_pid());
    if (replica->has_ended()) continue;
    const pb::Placement& placement = replica->report().placement();
    for (const std::string& uuid : placement.gpus())
      holders[uuid].push_back({key, replica->report().id().job(), supervisor, placement.gpu_share()});
  }
  // A setup may have left a process running.
  for (const Parking::Place* place : parking_.places()) {
    const pb::Prepare& prepare = place->plan.prepare();
    for (const std::string& uuid : prepare.placement().gpus()) {
      if (!prepare.has_spare())
        holders[uuid].push_back(
            {KeyOf(prepare.id()), prepare.id().job(), place->supervisor, prepare.placement().gpu_share()});
    }
  }
  return holders;
}

std::string Replicas::Trouble() const {
  if (!gpus_.trouble().empty()) return gpus_.trouble();
  if (const std::string& wanted = node_context_.site.data_interface(); !wanted.empty()) {
    const std::vector<std::string> present = net::InterfacesWithAddress();
    for (const std::string_view name : Split(wanted, ',')) {
      if (std::ranges::count(present, name) == 0)
        return Format("its data_interface {} is down, or has no address", name);
    }
  }
  const auto free = FreeBytes(node_context_.dir);
  if (!free.ok()) return Printable(free.error().message);
  if (*free >> 20 >= node_context_.disk_reserve_mib) return "";
  return Format("its disk is full: {} has less than {} free", Printable(node_context_.dir),
                FormatMebibytes(node_context_.disk_reserve_mib));
}

void Replicas::Remove(const std::string& key) {
  const Replica& replica = *replicas_.at(key);
  const bool vanished = replica.report().status().phase() == pb::ReplicaStatus::GONE;
  auto plan = vanished ? replica.dir().ReadPlan() : pb::SupervisorPlan();
  if (!plan.ok()) plan = pb::SupervisorPlan();
  *plan->mutable_prepare()->mutable_id() = replica.report().id();
  Sweep(replica.dir(), replica.cgroups(), vanished ? &*plan : nullptr);
  replicas_.erase(key);
}

void Replicas::OnPlaceGone(const Parking::Place& place) {
  const cgroups::ReplicaCgroups cgroups(place.plan.confinement(), BaseName(place.dir.path()));
  // In case its supervisor has been killed.
  sweeper_.Post([cgroups, mark = Format("{}={}", supervisor::kDirVariable, place.dir.path())] {
    cgroups.Kill();
    supervisor::KillMarked(mark, {});
  });
  Sweep(place.dir, cgroups, &place.plan);
}

void Replicas::Sweep(const ReplicaDir& dir, const cgroups::ReplicaCgroups& cgroups,
                     const pb::SupervisorPlan* vanished) {
  const std::string covered =
      vanished != nullptr && !vanished->prepare().snapshot().empty() ? vanished->prepare().dir() : "";
  if (vanished != nullptr) dir.ReclaimUserDir();
  if (vanished != nullptr) supervisor::DropSharedShm(dir, vanished->prepare().id());
  dir.Disown();
  sweeper_.Post([path = dir.path(), cgroups, covered] {
    cgroups.Remove();
    if (!covered.empty()) supervisor::RemoveMountPoint(covered);
    if (const Status removed = supervisor::RemoveUserTree(path); !removed.ok())
      log::Warn("{}", removed.error().Line());
  });
  TrimCachesSoon();
}

// After jobs, as only they make caches grow. It takes at most a hundredth of the time.
void Replicas::TrimCachesSoon() {
  if (std::exchange(trim_due_, true)) return;
  trim_.Start(std::max<Millis>(next_trim_ - net::MonotonicNow(), std::chrono::seconds(1)), [this] {
    trim_due_ = false;
    sweeper_.Post([this] {
      const Millis start = net::MonotonicNow();
      if (const Status trimmed = TrimCaches(node_context_.cache_dir, node_context_.cache_limit_mib << 20);
          !trimmed.ok()) {
        log::Warn("{}", trimmed.error().Line());
      }
      loop_.Post([this, next = start + std::min<Millis>(100 * (net::MonotonicNow() - start),
                                                        std::chrono::minutes(10))] { next_trim_ = next; });
    });
  });
}

Replica* Replicas::Find(const std::string& key) {
  const auto found = replicas_.find(key);
  return found == replicas_.end() ? nullptr : found->second.get();
}

pb::SupervisorPlan Replicas::MakePlan(const pb::Prepare& prepare) const {
  pb::SupervisorPlan plan;
  plan.set_format_version(supervisor::kDirFormatVersion);
  plan.set_boot_id(node_context_.boot_id);
  *plan.mutable_prepare() = prepare;
  plan.set_switch_user(prepare.user() != node_context_.account.name);
  plan.set_cache_dir(node_context_.cache_dir);
  plan.set_cache_limit_mib(node_context_.cache_limit_mib);
  plan.set_blob_socket(node_context_.blob_socket);
  plan.set_scheduler(node_context_.scheduler);
  plan.set_programs_dir(node_context_.programs_dir);
  *plan.mutable_site() = node_context_.site;
  const Environment login = LoginEnvironment(node_context_.account);
  plan.mutable_login_env()->insert(login.begin(), login.end());
  std::string dir = Resolve(node_context_.dir, KeyOf(prepare.id()));
  // After a restore, the scheduler may ask for a replica again whose directory a later one has taken over.
  while (Exists(dir)) dir += "+";
  (*plan.mutable_node_env())[supervisor::kDirVariable] = dir;
  Confine(plan);
  // Steps may name an image too.
  if (!prepare.has_container() && prepare.links().empty()) return plan;
  for (const auto& [name, value] : CurrentEnvironment()) {
    if (Lower(name).ends_with("_proxy") || name == "CONTAINERS_REGISTRIES_CONF") {
      (*plan.mutable_podman_env())[name] = Printable(value);
    }
  }
  return plan;
}

void Replicas::Confine(pb::SupervisorPlan& plan) const {
  const pb::Placement& placement = plan.prepare().placement();
  const auto is_given = [&](const std::string& uuid) {
    return std::ranges::count(placement.gpus(), uuid) != 0;
  };
  pb::Confinement& confinement = *plan.mutable_confinement();
  *confinement.mutable_root() = node_context_.cgroups;
  DenyOtherGpus(resources(), plan);
  std::vector<uint32_t> near;
  for (const pb::Gpu& gpu : node_context_.resources.inventory.gpus()) {
    if (is_given(gpu.uuid()) && gpu.has_numa_node()) near.push_back(gpu.numa_node());
  }
  std::set<uint32_t> taken;
  for (const auto& [key, replica] : replicas_) {
    if (!replica->has_ended()) taken.insert(replica->cpus().begin(), replica->cpus().end());
  }
  for (const Parking::Place* place : parking_.places()) {
    const uint64_t owner = place->plan.prepare().id().job();
    const auto& kept = place->plan.confinement().cpus();
    if (owner != plan.prepare().id().job() && owner != placement.lender())
      taken.insert(kept.begin(), kept.end());
  }
  // A small part of a GPU may come with no whole CPU, and must not then have the run of all.
  const uint32_t count = std::max<uint32_t>(placement.cpus(), placement.gpu_share() > 0 ? 1 : 0);
  // Waiting interpreters have sized their pools of threads by their CPUs.
  if (const Parking::Place* place = parking_.Find(plan.prepare())) {
    const auto& kept = place->plan.confinement().cpus();
    const bool are_free = std::ranges::none_of(kept, [&](uint32_t cpu) { return taken.contains(cpu); });
    if (std::cmp_equal(kept.size(), count) && are_free) return confinement.mutable_cpus()->CopyFrom(kept);
  }
  const std::vector<uint32_t> cpus = ChooseCpus(node_context_.resources.cpus, taken, near, count);
  confinement.mutable_cpus()->Assign(cpus.begin(), cpus.end());
}

Status Replicas::ReservePorts(pb::SupervisorPlan& plan, std::vector<Port>& ports) {
  while (ports.size() < plan.prepare().ports()) {
    MUSTER_ASSIGN(Port port, ports_.Reserve());
    plan.add_ports(port.number);
    ports.push_back(std::move(port));
  }
  return {};
}

Replica& Replicas::Add(const pb::SupervisorPlan& plan, const std::string& dir) {
  const std::string key = KeyOf(plan.prepare().id());
  return *(replicas_[key] = std::make_unique<Replica>(loop_, worker_, listener_, ReplicaDir(dir), plan));
}

}  // namespace muster::agent
