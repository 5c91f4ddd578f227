#include "tests/simulator/node.h"

#include "common/base/timestamps.h"
#include "tests/simulator/invariants.h"

namespace muster::sim {

using namespace std::chrono_literals;
using Phase = pb::ReplicaStatus;

Node::Node(Timeline& time, Truth& truth, Scheduler& scheduler, std::string name, Habits habits)
    : time_(time), truth_(truth), scheduler_(scheduler), name_(std::move(name)), habits_(std::move(habits)) {
  Reconnect();
}

void Node::Reconnect() {
  HangUp();
  time_.At(std::max(time_.now(), agent_down_until_) + time_.UpTo(50ms),
           [this, generation = ++generation_] { Dial(generation); });
}

void Node::RestartAgent(Millis outage) {
  agent_down_until_ = std::max(agent_down_until_, time_.now() + outage);
  Reconnect();
}

void Node::Reboot(Millis outage) {
  ++boot_;
  off_until_ = std::max(off_until_, time_.now() + outage);
  // Nobody is told that its connection has ended.
  Cut(true, true, outage);
  Isolate(outage);
  RestartAgent(outage);
  for (auto entry = replicas_.begin(); entry != replicas_.end();) {
    Replica& replica = entry->second;
    Life& life = LifeOf(replica);
    if (std::exchange(life.holds_resources, false) && life.started) habits_.on_death(life.id.attempt_uid());
    const bool synced =
        replica.report.status().phase() == Phase::ENDED && time_.now() - replica.ended_at > 1s;
    if (!synced && (!life.started || time_.OneIn(2))) {
      entry = replicas_.erase(entry);
      continue;
    }
    if (!synced) {
      if (time_.OneIn(2)) replica.report.clear_status();
      replica.report.mutable_status()->set_phase(Phase::GONE);
      replica.report.mutable_status()->set_error("its node rebooted");
    }
    replica.forgotten = false;
    replica.report.set_logs_stored(false);
    StoreLogs(replica);
    ++entry;
  }
}

void Node::Cut(bool outward, bool inward, Millis duration) {
  if (outward) outward_cut_until_ = std::max(outward_cut_until_, time_.now() + duration);
  if (inward) inward_cut_until_ = std::max(inward_cut_until_, time_.now() + duration);
}

void Node::MakeUnkillable(Millis duration) {
  for (auto& [key, replica] : replicas_) {
    if (replica.report.status().phase() != Phase::RUNNING) continue;
    replica.unkillable_until = time_.now() + duration;
    LifeOf(replica).unkillable = true;
  }
}

std::optional<uint32_t> Node::Inject(Fault fault) {
  for (auto& [key, replica] : replicas_) {
    pb::ReplicaStatus& status = *replica.report.mutable_status();
    if (status.phase() != Phase::RUNNING || replica.orphaned || status.processes(0).has_exit_code()) continue;
    if (fault == Fault::kGpuFails) {
      if (replica.report.placement().gpus().empty()) continue;
      const std::string& uuid = replica.report.placement().gpus(0);
      gpu_faults_[uuid].set_uuid(uuid);
      gpu_faults_[uuid].mutable_fault()->set_id(std::to_string(time_.now().count()));
      gpu_faults_[uuid].mutable_fault()->set_message("it has fallen off the bus");
      SendHeartbeat();
      // Some hang instead.
      if (time_.OneIn(2)) return key.second;
    }
    if (fault == Fault::kExit)
      replica.output += Format(
          "Traceback (most recent call last):\n  File \"train.py\", line 1, in <module>\n{}\n", kException);
    if (fault == Fault::kOutOfMemory) status.mutable_usage()->set_oom_killed(true);
    if (fault != Fault::kSupervisorKilled) {
      Exit(replica, 42, fault == Fault::kSignal ? 9 : 0);
      return key.second;
    }
    replica.orphaned = true;
    status.set_error("its supervisor died");
    habits_.on_death(key.first);
    Report(replica);
    Later(replica, time_.UpTo(50ms), [this](Replica& same) { End(same, Phase::GONE); });
    return key.second;
  }
  return std::nullopt;
}

void Node::OnPeerDeath(const std::string& attempt_uid) {
  for (const auto& [key, replica] : replicas_) {
    if (key.first == attempt_uid && time_.OneIn(2)) {
      Later(replica, 1ms + time_.UpTo(30ms), [this](Replica& same) { Exit(same, 1, 0); });
    }
  }
}

void Node::Dial(uint64_t generation) {
  if (generation != generation_) return;
  if (time_.now() < std::max(outward_cut_until_, inward_cut_until_) || !scheduler_.is_up())
    return time_.After(500ms + time_.UpTo(500ms), [this, generation] { Dial(generation); });
  connection_ = Connect(Scheduler::Endpoint::kControl, [this](const std::string& bytes) {
    pb::SchedulerMessage message;
    MUSTER_CHECK(message.ParseFromString(bytes));
    last_heard_ = time_.now();
    epoch_ = std::max(epoch_, message.epoch());
    message.has_refusal() ? Reconnect() : Obey(message);
  });
  log_connection_ = Connect(Scheduler::Endpoint::kLogs, [this](const std::string& bytes) {
    pb::LogAck ack;
    MUSTER_CHECK(ack.ParseFromString(bytes));
    OnLogAck(ack);
  });
  // What is still under way on the last connection may arrive after this.
  last_outward_ = last_inward_ = last_heard_ = time_.now();
  pb::AgentMessage message;
  pb::Hello& hello = *message.mutable_hello();
  hello.set_protocol(pb::Protocol::CURRENT);
  hello.set_boot_id(std::to_string(boot_));
  hello.set_trouble(Trouble());
  for (const auto& [uuid, reading] : gpu_faults_) *hello.add_gpus() = reading;
  hello.mutable_inventory()->set_cpus(kCpus);
  hello.mutable_inventory()->set_can_reboot(true);
  hello.mutable_inventory()->set_address(name_);
  hello.mutable_inventory()->set_probe_port(1);
  hello.mutable_inventory()->set_watches_peers(true);
  for (uint32_t gpu = 0; gpu < kGpus; ++gpu) {
    pb::Gpu& about = *hello.mutable_inventory()->add_gpus();
    about.set_uuid(Format("{}-gpu{}", name_, gpu));
    about.set_sharable(true);
  }
  for (const auto& [key, replica] : replicas_) *hello.add_replicas() = replica.report;
  Send(message);
  Beat(generation);
}

void Node::Beat(uint64_t generation) {
  time_.After(3s, [this, generation] {
    if (generation != generation_) return;
    if (time_.now() - last_heard_ >= 15s) return Reconnect();
    SendHeartbeat();
    Beat(generation);
  });
}

void Node::SendHeartbeat() {
  pb::AgentMessage message;
  message.mutable_heartbeat()->set_trouble(Trouble());
  message.mutable_heartbeat()->set_check_failure("");
  for (const auto& [uuid, reading] : gpu_faults_) *message.mutable_heartbeat()->add_gpus() = reading;
  for (const auto& [key, replica] : replicas_) {
    if (!habits_.reports_activity || replica.report.status().phase() != Phase::RUNNING) continue;
    pb::ActivitySample& sample = *message.mutable_heartbeat()->add_activity_samples();
    sample.set_attempt_uid(key.first);
    sample.set_position(key.second);
    sample.set_taken_ms(time_.now().count());
    sample.set_cpu_ms(truth_.hung_since.value_or(time_.now()).count());
  }
  Send(message);
}

void Node::HangUp() {
  if (!connection_) return;
  for (const auto& old : {std::exchange(connection_, nullptr), std::exchange(log_connection_, nullptr)}) {
    old->at_agent = false;
    time_.At(Arrival(last_outward_, outward_cut_until_), [this, old] { scheduler_.OnHangUp(*old); });
  }
}

Millis Node::Arrival(Millis& last, Millis cut_until) {
  return last = std::max(last, std::max(time_.now(), cut_until) + time_.UpTo(time_.OneIn(30) ? 1500ms : 5ms));
}

void Node::Send(pb::AgentMessage message) {
  message.set_cluster_id(truth_.disk.cluster.id());
  message.set_epoch(epoch_);
  for (int copies = !message.has_hello() && time_.OneIn(20) ? 2 : 1; connection_ && copies > 0; --copies) {
    Transmit(connection_, message.SerializeAsString());
  }
}

void Node::Transmit(const std::shared_ptr<Connection>& connection, const std::string& bytes) {
  time_.At(Arrival(last_outward_, outward_cut_until_),
           [this, connection, bytes] { scheduler_.Receive(*connection, bytes); });
}

std::shared_ptr<Connection> Node::Connect(Scheduler::Endpoint endpoint,
                                          std::function<void(const std::string&)> take) {
  auto connection = scheduler_.Accept(name_, endpoint);
  connection->to_agent = [this, weak = std::weak_ptr(connection),
                          take = std::move(take)](const std::string* bytes) {
    const auto own = weak.lock();
    const std::optional copy = bytes != nullptr ? std::optional(*bytes) : std::nullopt;
    for (int copies = time_.OneIn(20) ? 2 : 1; own->at_agent && copies > 0; --copies) {
      time_.At(Arrival(last_inward_, inward_cut_until_), [this, own, copy, take] {
        if (own->at_agent) copy ? take(*copy) : Reconnect();
      });
    }
  };
  return connection;
}

void Node::Obey(const pb::SchedulerMessage& message) {
  if (message.has_prepare()) return Prepare(message.prepare());
  if (message.has_roll_call()) return Send(PeerReport());
  if (message.has_lease_from_ms()) {
    for (auto& [key, replica] : replicas_) Renew(replica, Millis(message.lease_from_ms()));
  }
  if (message.has_reboot()) {
    CheckReboot(truth_, name_);
    pb::AgentMessage result;
    result.mutable_reboot()->set_id(message.reboot().id());
    Send(result);
    return Reboot(time_.UpTo(20s));
  }
  if (message.has_steps()) {
    const auto found = replicas_.find(KeyOf(message.steps().id()));
    if (found != replicas_.end()) SetSteps(found->second, message.steps());
  }
  const pb::ReplicaId* id = nullptr;
  if (message.has_start()) id = &message.start().id();
  if (message.has_stop()) id = &message.stop().id();
  if (message.has_signal()) id = &message.signal().id();
  if (message.has_forget()) id = &message.forget().id();
  if (id == nullptr) return;
  const auto found = replicas_.find(KeyOf(*id));
  if (found == replicas_.end()) {
    Replica gone;
    *gone.report.mutable_id() = *id;
    gone.report.mutable_status()->set_phase(Phase::GONE);
    gone.report.set_logs_stored(true);
    if (!message.has_forget()) Report(gone);
    return;
  }
  Replica& replica = found->second;
  if (message.has_start()) Start(replica, message.start());
  if (message.stop().is_superseded()) Yield(replica);
  if (message.has_stop()) Stop(replica, std::chrono::seconds(message.stop().grace_s()));
  if (!message.has_forget()) return;
  Expect(replica.report.status().phase() >= Phase::ENDED, 9, "a live replica of job {} is to be forgotten",
         id->job());
  replica.forgotten = true;
  if (replica.report.logs_stored()) replicas_.erase(found);
}

void Node::Prepare(const pb::Prepare& prepare) {
  const auto [entry, fresh] = replicas_.try_emplace(KeyOf(prepare.id()));
  Replica& replica = entry->second;
  if (!fresh) return Report(replica);
  replica.token = prepare.token();
  replica.fence = prepare.fence();
  replica.has_own_files = prepare.files().dir().empty();
  pb::ReplicaReport& report = replica.report;
  *report.mutable_id() = prepare.id();
  *report.mutable_placement() = prepare.placement();
  report.set_epoch(prepare.epoch());
  report.set_boot_id(std::to_string(boot_));
  report.mutable_ports()->Resize(static_cast<int>(prepare.ports()), 20000);
  report.mutable_status()->set_phase(Phase::PREPARING);
  truth_.lives.try_emplace(entry->first, Life{prepare.id(), prepare.placement()})
      .first->second.holds_resources = true;
  CheckResources(truth_, name_, kCpus);
  if (!Trouble().empty()) {
    SendHeartbeat();
    report.mutable_status()->set_error(Trouble());
    report.mutable_status()->set_node_at_fault(true);
    return End(replica, Phase::ENDED);
  }
  Later(replica, time_.UpTo(time_.OneIn(3) ? 3s : 10ms), [this](Replica& same) { FenceAndGetReady(same); });
}

void Node::Start(Replica& replica, const pb::Start& start) {
  pb::ReplicaStatus& status = *replica.report.mutable_status();
  if (status.phase() != Phase::PREPARED) return;
  if (!HasLease(replica)) return void(replica.held_start = start);
  CheckStart(truth_, LifeOf(replica));
  LifeOf(replica).started = true;
  status.set_takes_time_limit(true);
  status.set_phase(Phase::RUNNING);
  for (const pb::ProcessLaunch& launch : start.processes()) status.add_processes()->set_rank(launch.rank());
  Report(replica);
  WriteToSharedDisk(replica);
  for (const pb::LinkTarget& target : start.watched()) replica.watched.insert(target.node());
  if (!replica.watched.empty()) WatchPeers(replica);
  if (replica.report.id().position() == 0) replica.output = Format("loss={}\n", replica.report.id().job());
  if (habits_.saves && replica.has_own_files && time_.OneIn(4)) SaveOutput(replica, 0);
  const int code = habits_.failing != 0 && time_.OneIn(habits_.failing) ? 3 : 0;
  Later(replica, habits_.shortest_run + time_.UpTo(time_.OneIn(4) ? 10ms : 30s),
        [this, code](Replica& same) { ExitAfterSteps(same, code); });
}

void Node::Stop(Replica& replica, Millis grace) {
  pb::ReplicaStatus& status = *replica.report.mutable_status();
  if (status.phase() < Phase::RUNNING) {
    return End(replica, status.phase() == Phase::PREPARING ? Phase::GONE : Phase::ENDED);
  }
  for (pb::Process& process : *status.mutable_processes()) {
    process.set_prompted(process.prompted() || !process.has_exit_code());
  }
  // Some save their work and exit 0.
  Later(replica, time_.UpTo(time_.OneIn(3) ? grace : 10ms),
        [this](Replica& same) { Exit(same, 0, time_.OneIn(2) ? 15 : 0); });
}

void Node::Exit(Replica& replica, int code, int signal) {
  pb::ReplicaStatus& status = *replica.report.mutable_status();
  if (status.phase() != Phase::RUNNING || replica.orphaned || status.processes(0).has_exit_code()) return;
  for (pb::Process& process : *status.mutable_processes()) {
    process.set_exit_code(signal != 0 ? 128 + signal : code);
    process.set_signal(signal);
    *process.mutable_ended_at() = WallNow();
  }
  const pb::Process& first = status.processes(0);
  LifeOf(replica).succeeded = first.exit_code() == 0 && !first.prompted();
  if (!LifeOf(replica).succeeded) habits_.on_death(replica.report.id().attempt_uid());
  // Its children may outlive it.
  if (time_.OneIn(2) && time_.now() >= replica.unkillable_until) return End(replica, Phase::ENDED);
  Report(replica);
  Later(replica, time_.UpTo(2s), [this](Replica& same) { End(same, Phase::ENDED); });
}

void Node::End(Replica& replica, pb::ReplicaStatus::Phase phase) {
  if (replica.report.status().phase() >= Phase::ENDED) return;
  if (time_.now() < replica.unkillable_until) {
    return Later(replica, replica.unkillable_until - time_.now(),
                 [this, phase](Replica& same) { End(same, phase); });
  }
  for (const pb::StepStatus& step : replica.report.status().steps()) EndStep(replica, step.number(), 143);
  replica.report.mutable_status()->set_phase(phase);
  *replica.report.mutable_status()->mutable_ended_at() = WallNow();
  replica.ended_at = time_.now();
  LifeOf(replica).saved = phase == Phase::ENDED;
  LifeOf(replica).holds_resources = false;
  Report(replica);
  StoreLogs(replica);
}

void Node::Report(const Replica& replica) {
  pb::AgentMessage message;
  *message.mutable_report() = replica.report;
  Send(message);
}

void Node::Later(const Replica& replica, Millis delay, Step step) {
  time_.After(delay, [this, key = KeyOf(replica.report.id()), boot = boot_, step = std::move(step)] {
    if (const auto found = replicas_.find(key); found != replicas_.end() && boot == boot_) {
      step(found->second);
    }
  });
}

Timestamp Node::WallNow() const { return ToTimestamp(time_.WallMicros(clock_error_)); }

}  // namespace muster::sim
