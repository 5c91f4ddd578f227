#include "nodeagent/launch/replica.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/os/unix_socket.h"
#include "nodeagent/contract/descendants.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/site_scripts.h"

namespace muster::agent {

using Phase = pb::ReplicaStatus;

Status StartSupervisor(supervisor::ForkServer& fork_server, const std::vector<Port>& ports,
                       Parking::Place& place) {
  MUSTER_TRY(place.dir.Create(place.plan));
  MUSTER_ASSIGN(const Fd listening, ListenUnix(place.dir.ControlPath(), SOCK_SEQPACKET));
  MUSTER_ASSIGN(place.control, ConnectUnix(place.dir.ControlPath(), SOCK_SEQPACKET));
  std::vector<int> fds = {listening.get()};
  for (const Port& port : ports) fds.push_back(port.reservation.get());
  MUSTER_ASSIGN(place.supervisor, fork_server.Spawn(place.dir.path(), fds));
  return {};
}

Replica::Replica(net::EventLoop& loop, net::Worker& worker, const Listener& listener,
                 supervisor::ReplicaDir dir, const pb::SupervisorPlan& plan)
    : loop_(loop),
      worker_(worker),
      orphan_check_(loop),
      stop_check_(loop),
      listener_(listener),
      dir_(std::move(dir)),
      user_(plan.prepare().user()),
      scheduler_(Format("{}\n{}\n", plan.scheduler(), plan.prepare().epoch())),
      cpus_(plan.confinement().cpus().begin(), plan.confinement().cpus().end()),
      cgroups_(plan.confinement(), BaseName(dir_.path())),
      files_travel_(supervisor::SavesThroughScheduler(plan.prepare())),
      has_helpers_(supervisor::NeedsStager(plan.prepare()) || !plan.site().prolog().empty() ||
                   !plan.site().epilog().empty()),
      has_memory_limit_(supervisor::MemoryLimitMib(plan.prepare()) > 0),
      has_data_(!plan.prepare().data().empty()) {
  *report_.mutable_id() = plan.prepare().id();
  *report_.mutable_ports() = plan.ports();
  report_.set_boot_id(plan.boot_id());
  report_.set_dir(dir_.path());
  *report_.mutable_placement() = plan.prepare().placement();
  report_.set_epoch(plan.prepare().epoch());
  report_.mutable_status()->set_phase(Phase::PREPARING);
}

Status Replica::Create(supervisor::ForkServer& fork_server, const pb::SupervisorPlan& plan,
                       const std::vector<Port>& ports) {
  created_ = true;
  Parking::Place place{dir_, plan, Fd()};
  MUSTER_TRY(StartSupervisor(fork_server, ports, place));
  Attach(std::move(place.control));
  if (auto handle = ProcessHandle::Open(place.supervisor); handle.ok()) supervisor_ = std::move(*handle);
  return {};
}

Status Replica::Succeed(Parking::Place place, pb::SupervisorPlan plan) {
  created_ = true;
  MoveTo(place.dir, plan.confinement());
  report_.set_dir(dir_.path());
  (*plan.mutable_node_env())[supervisor::kDirVariable] = dir_.path();
  MUSTER_TRY(dir_.Create(plan));
  Attach(std::move(place.control));
  pb::SupervisorOrder order;
  order.set_new_plan(true);
  Order(order);
  return {};
}

std::optional<Parking::Place> Replica::LeavePlace() {
  if (report_.status().phase() != Phase::ENDED || !report_.status().parked() || !control_.valid())
    return std::nullopt;
  auto plan = dir_.ReadPlan();
  const supervisor::ReplicaDir records = supervisor::RecordsDir(dir_, report_.id());
  if (!plan.ok() || !dir_.MoveRecordsTo(records).ok()) {
    // Its supervisor then clears its surroundings away.
    Disconnect();
    return std::nullopt;
  }
  watch_.reset();
  Parking::Place place{dir_, std::move(*plan), std::move(control_),
                       static_cast<pid_t>(report_.status().supervisor_pid())};
  MoveTo(records, {});
  return place;
}

void Replica::MoveTo(supervisor::ReplicaDir dir, const pb::Confinement& confinement) {
  dir_ = std::move(dir);
  cgroups_ = cgroups::ReplicaCgroups(confinement, BaseName(dir_.path()));
}

bool Replica::Adopt(const std::string& boot_id) {
  created_ = true;
  const Status connected = Connect();
  // To give up a replica that may be alive would let its work run twice.
  if (!connected.ok() && connected.error().code != ErrorCode::kUnavailable) {
    log::Fatal(connected.error().Line());
  }
  const auto start = dir_.ReadStart();
  report_.set_has_sealed_job(start.ok() && start->has_job());
  if (start.ok()) watched_.assign(start->watched().begin(), start->watched().end());
  if (const auto told = ReadFile(SchedulerFile(dir_.path()), 4096); told.ok()) scheduler_ = *told;
  ReadStatus();
  if (connected.ok() || has_ended()) return true;
  if (!dir_.HasStart()) {
    cgroups_.Kill();
    cgroups_.Remove();
    return false;
  }
  if (boot_id == report_.boot_id()) {
    OnSupervisorDead();
  } else {
    report_.mutable_status()->set_phase(Phase::GONE);
    report_.mutable_status()->set_error("its node rebooted");
    dir_.DropCredentials();
  }
  return true;
}

void Replica::Fail(const Error& error, const std::string& unreachable) {
  Disconnect();
  pb::ReplicaStatus& status = *report_.mutable_status();
  status.set_phase(Phase::ENDED);
  status.set_node_at_fault(error.code != ErrorCode::kDenied);
  status.set_error(Printable(error.Line()));
  status.set_unreachable(unreachable);
  *status.mutable_ended_at() = ToTimestamp(WallMicros());
  listener_.on_status(*this);
}

void Replica::Start(const pb::Start& start) {
  if (report_.status().phase() != Phase::PREPARED) return;
  // Without the file, the supervisor reports the failure.
  if (const Status written = dir_.WriteStart(start); !written.ok()) log::Warn("{}", written.error().Line());
  report_.set_has_sealed_job(start.has_job());
  watched_.assign(start.watched().begin(), start.watched().end());
  pb::SupervisorOrder order;
  order.set_start(true);
  Order(order);
}

void Replica::Stop(const pb::Stop& stop) {
  if (!created_ && !has_ended()) {
    report_.mutable_status()->set_phase(Phase::GONE);
    return listener_.on_status(*this);
  }
  // It reads no order while it hangs on a dead file server, and it has started nothing.
  if (supervisor_) supervisor_->Signal(SIGKILL);
  stop_check_.Start(std::chrono::seconds(10), [this] {
    // While the connection stands, the pid is still the supervisor's.
    if (control_.valid() && report_.status().phase() == Phase::PREPARING &&
        report_.status().supervisor_pid() != 0)
      kill(static_cast<pid_t>(report_.status().supervisor_pid()), SIGKILL);
  });
  pb::SupervisorOrder order;
  *order.mutable_stop() = stop;
  Order(order);
}

void Replica::Signal(const pb::Signal& signal) {
  pb::SupervisorOrder order;
  *order.mutable_signal() = signal;
  Order(order);
}

void Replica::SetSteps(const pb::Steps& steps) {
  if (!control_.valid()) return;
  if (const Status written = dir_.WriteSteps(steps); !written.ok()) log::Warn("{}", written.error().Line());
  pb::SupervisorOrder order;
  order.set_steps(true);
  Order(order);
}

void Replica::SetTimeLimit(const pb::TimeLimit& limit) {
  pb::SupervisorOrder order;
  *order.mutable_time_limit() = limit;
  Order(order);
}

void Replica::Halt(pb::Reason::Value reason, const std::string& why) {
  pb::SupervisorOrder order;
  order.mutable_halt()->set_reason(reason);
  order.mutable_halt()->set_message(why);
  *order.mutable_halt()->mutable_time() = ToTimestamp(WallMicros());
  Order(order);
}

void Replica::TellWhetherGpusWait(bool gpus_wait) {
  pb::SupervisorOrder order;
  order.set_gpus_wait(gpus_wait);
  Order(order);
}

void Replica::GrantLease(int64_t from_ms) {
  if (!std::exchange(wants_lease_, false)) return;
  pb::SupervisorOrder order;
  order.set_lease_from_ms(from_ms);
  Order(order);
}

void Replica::FollowScheduler(const std::string& address, uint64_t epoch) {
  const std::string text = Format("{}\n{}\n", address, epoch);
  if (text == scheduler_ || !created_ || has_ended()) return;
  const std::string path = SchedulerFile(dir_.path());
  if (const Status written = ReplaceFile(path, text); !written.ok())
    return log::Warn("{}", written.error().Line());
  chmod(path.c_str(), 0644);
  scheduler_ = text;
}

pb::RecalledJob Replica::Recall() const {
  pb::RecalledJob recalled;
  if (const auto start = dir_.ReadStart(); start.ok()) *recalled.mutable_job() = start->job();
  if (const auto plan = dir_.ReadPlan(); plan.ok() && !recalled.job().record().empty())
    *recalled.mutable_payload() = plan->prepare().payload();
  return recalled;
}

Status Replica::Connect() {
  MUSTER_ASSIGN(Fd control, ConnectUnix(dir_.ControlPath(), SOCK_SEQPACKET));
  Attach(std::move(control));
  return {};
}

void Replica::Attach(Fd control) {
  control_ = std::move(control);
  watch_ = std::make_unique<net::FdWatch>(loop_, control_.get(), [this] { OnNotifications(); });
}

void Replica::Disconnect() {
  watch_.reset();
  control_.Close();
  supervisor_.reset();
}

void Replica::Order(const pb::SupervisorOrder& order) {
  if (!control_.valid()) return;
  const std::string packet = order.SerializeAsString();
  if (send(control_.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0 ||
      errno != EAGAIN) {
    return;
  }
  // Its queue is full. It reads all that is in there before it turns to a new connection.
  Disconnect();
  if (Connect().ok()) {
    send(control_.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  } else if (ReadStatus(); !has_ended()) {
    OnSupervisorDead();
  }
  listener_.on_status(*this);
}

void Replica::OnNotifications() {
  std::string notifications;
  std::array<char, 16> packet{};
  ssize_t size = 0;
  while ((size = recv(control_.get(), packet.data(), packet.size(), MSG_DONTWAIT)) > 0) {
    notifications.append(packet.data(), size);
  }
  const bool supervisor_gone = size == 0 || errno != EAGAIN;
  if (supervisor_gone) Disconnect();
  bool changed =
      (supervisor_gone || notifications.find(supervisor::kStatusNotification) != std::string::npos) &&
      ReadStatus();
  if (supervisor_gone && !has_ended()) {
    // Each process led a session. Until this moment the supervisor kept their numbers from being reused.
    for (const pb::Process& process : report_.status().processes()) {
      if (!process.has_exit_code() && process.pid() != 0) sessions_.insert(static_cast<pid_t>(process.pid()));
    }
    OnSupervisorDead();
    changed = true;
  }
  if (changed) listener_.on_status(*this);
  if (notifications.find(supervisor::kOutputNotification) != std::string::npos) listener_.on_output(*this);
  if (notifications.find(supervisor::kLeaseNotification) == std::string::npos) return;
  wants_lease_ = true;
  listener_.on_lease_wanted();
}

// A read fails during a write, after which the supervisor sends another notification.
bool Replica::ReadStatus() {
  auto status = dir_.ReadStatus();
  if (!status.ok() || status->SerializeAsString() == report_.status().SerializeAsString()) return false;
  *report_.mutable_status() = std::move(*status);
  supervisor_.reset();
  return true;
}

// The replica has not ended, and so cannot be removed, until all that the supervisor left is dead too.
void Replica::OnSupervisorDead() {
  pb::ReplicaStatus& status = *report_.mutable_status();
  dir_.DropCredentials();
  status.set_error("its supervisor died");
  status.clear_progress();
  status.set_phase(dir_.HasStart() ? Phase::RUNNING : Phase::PREPARING);
  if (!dir_.HasStart() && !has_helpers_) status.set_phase(Phase::GONE);
  if (!has_ended()) KillOrphans(Millis(5));
}

void Replica::KillOrphans(Millis pause) {
  worker_.Post([this, pause, sessions = sessions_, cgroups = cgroups_, dir = dir_, status = report_.status(),
                mark = Format("{}={}", supervisor::kDirVariable, dir_.path())] {
    const bool confined = cgroups.Kill();
    const bool found = supervisor::KillMarked(mark, sessions) || confined;
    const auto plan = dir.ReadPlan();
    loop_.Post([this, pause, found,
                failure = found || !plan.ok() ? "" : supervisor::RunEpilog(*plan, status)] {
      if (found) {
        return orphan_check_.Start(pause, [this, pause] { KillOrphans(std::min(2 * pause, Millis(5000))); });
      }
      report_.mutable_status()->set_phase(Phase::GONE);
      report_.mutable_status()->set_script_failure(failure);
      listener_.on_status(*this);
    });
  });
}

}  // namespace muster::agent
