#include "nodeagent/daemon/agent.h"

#include <thread>

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "nodeagent/upkeep/ssh_access.h"

namespace muster::agent {

Agent::Agent(net::EventLoop& loop, Setup setup)
    : loop_(loop),
      setup_(std::move(setup)),
      gpus_(loop, setup_.config, setup_.node_context, replicas_,
            {.on_inventory = [this] { control_.Dial(); },
             .on_news = [this] { SendHeartbeat(); },
             .on_notice = [this](const std::string& notice) { Notify(notice); }}),
      replicas_(loop, setup_.node_context, gpus_.monitor(),
                {.on_status = [this](const Replica& replica) { OnStatus(replica); },
                 .on_output = [this](const Replica& replica) { shipper_.Update(replica); },
                 .on_lease_wanted = [this] { AskForLease(); },
                 .on_spare =
                     [this](const pb::SpareReport& report) {
                       pb::AgentMessage message;
                       *message.mutable_spare() = report;
                       Send(std::move(message));
                     }}),
      blobs_(loop, setup_.config,
             [this](pb::BlobReport report) {
               pb::AgentMessage message;
               *message.mutable_blobs() = std::move(report);
               Send(std::move(message));
             }),
      prefetches_(loop, setup_.node_context, gpus_.monitor(), [this] { blobs_.Look(); }),
      unsent_files_(loop, setup_.route, setup_.config.state_dir + "/kept", replicas_),
      step_io_(loop, setup_.route, replicas_),
      doctor_probe_(loop, setup_.config,
                    [this](pb::ProbeResult result) {
                      pb::AgentMessage message;
                      *message.mutable_probe() = std::move(result);
                      Send(std::move(message));
                    }),
      watcher_(loop, replicas_, setup_.config.py_spy),
      health_(loop,
              {setup_.config.health_check, setup_.config.health_interval, setup_.config.health_timeout,
               setup_.config.name},
              [this] { SendHeartbeat(); }),
      disk_watch_(
          loop, replicas_, setup_.node_context, [this](uint64_t bytes) { blobs_.Evict(bytes); },
          [this](const std::string& notice) { Notify(notice); }),
      shm_watch_(loop, replicas_),
      survivor_watch_(loop, replicas_, gpus_.monitor()),
      peer_watch_(loop, replicas_, [this] { SendPeerReport(); }),
      rebooter_(loop, setup_.config, [this](const pb::RebootResult& result) { OnRebootResult(result); }),
      submit_socket_(loop, setup_.route),
      shipper_(loop, setup_.route, [this](const std::string& key) { OnLogsStored(key); }),
      control_(loop, setup_.route, "/agent/control",
               {.on_open = [this] { SayHello(); },
                .on_message = [this](std::string_view bytes) { OnMessage(bytes); },
                .on_close = [this](const Error& error) { OnTrouble(error); }}),
      leader_watch_(loop, setup_.route, setup_.config.schedulers, [this](Link& link) { OnNewLeader(link); }),
      heartbeat_(loop),
      renewal_(loop) {}

Status Agent::Start() {
  MUSTER_TRY(replicas_.Adopt());
  MUSTER_TRY(blobs_.SetIdentity(setup_.identity));
  prefetches_.Start();
  if (const auto note = ReadFile(SchedulersNote(setup_.config), 65536); note.ok())
    leader_watch_.Restore(*note);
  for (const auto& [key, replica] : replicas_.all()) {
    shipper_.Update(*replica);
    peer_watch_.Include(*replica);
  }
  log::Info("muster-agent {} is node {}, with {} replicas taken up", kVersion, setup_.config.name,
            replicas_.all().size());
  // So that no job is offered a GPU that a foreign process is using.
  gpus_.Start([this] { control_.Dial(); });
  RenewLater();
  health_.Start();
  disk_watch_.Start();
  shm_watch_.Start();
  return {};
}

void Agent::RenewLater() {
  renewal_.Start(TimeToRenewal(setup_.identity), [this] {
    std::thread([this, identity = setup_.identity] {
      loop_.Post([this, certificate = RenewCertificate(setup_.config, identity)] { OnRenewal(certificate); });
    }).detach();
  });
}

void Agent::OnRenewal(const Result<std::string>& certificate) {
  const auto adopt = [&]() -> Status {
    Identity renewed = setup_.identity;
    MUSTER_ASSIGN(renewed.credential.certificate, certificate);
    MUSTER_ASSIGN(*setup_.route.tls, MakeTls(renewed));
    MUSTER_TRY(blobs_.SetIdentity(renewed));
    setup_.identity = renewed;
    return Save(renewed, setup_.config.state_dir);
  };
  const Status adopted = adopt();
  const std::string error = adopted.ok() ? "" : adopted.error().Line();
  if (std::exchange(last_renewal_error_, error) != error && !error.empty()) log::Warn("{}", error);
  RenewLater();
}

std::string Agent::OwnAddress() const {
  return setup_.config.address.empty() ? control_.LocalAddress() : setup_.config.address;
}

void Agent::SayHello() {
  const std::string address = OwnAddress();
  const auto interface = net::InterfaceOf(address);
  if (!interface.ok()) return control_.Break(interface.error());
  pb::AgentMessage message;
  pb::Hello& hello = *message.mutable_hello();
  hello.set_protocol(pb::Protocol::CURRENT);
  hello.set_version(std::string(kVersion));
  hello.set_boot_id(setup_.node_context.boot_id);
  hello.set_trouble(Trouble());
  *hello.mutable_inventory() = replicas_.resources().inventory;
  for (const auto& [uuid, reading] : gpus_.monitor().readings()) *hello.add_gpus() = reading;
  hello.mutable_inventory()->set_address(address);
  hello.mutable_inventory()->set_cache_mib(setup_.config.cache_limit_mib);
  hello.mutable_inventory()->set_probe_port(setup_.config.ports.probe());
  hello.mutable_inventory()->set_follows_leader(true);
  hello.mutable_inventory()->set_watches_peers(true);
  hello.mutable_inventory()->set_prepares_spares(true);
  hello.mutable_inventory()->set_interface(*interface);
  hello.mutable_inventory()->set_name_resolves(std::ranges::count(setup_.named_addresses, address) != 0);
  for (const auto& [key, replica] : replicas_.all()) *hello.add_replicas() = ReportOf(*replica);
  Send(std::move(message));
  control_.ResetWatchdog(timeout_);
}

void Agent::OnMessage(std::string_view bytes) {
  pb::SchedulerMessage message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return control_.Break(Invalid("its message is malformed"));
  }
  if (!message.has_refusal() &&
      (message.cluster_id() != setup_.identity.cluster_id || message.epoch() < setup_.identity.epoch)) {
    return control_.Break(Invalid("it serves another cluster, or an earlier state of this one"));
  }
  if (const Status current = leader_watch_.OnMessage(message); !current.ok())
    return control_.Break(current.error());
  if (message.has_refusal()) return control_.Break(Invalid("it refuses this node: " + message.refusal()));
  if (message.has_welcome()) OnWelcome(message);
  control_.ResetWatchdog(timeout_);
  Obey(message);
}

void Agent::OnWelcome(const pb::SchedulerMessage& message) {
  if (std::exchange(setup_.identity.epoch, message.epoch()) != message.epoch()) {
    if (const Status saved = Save(setup_.identity, setup_.config.state_dir); !saved.ok()) {
      log::Warn("{}", saved.error().Line());
    }
  }
  const std::string status = Format("{} at {}", systemd::kConnected, setup_.route.scheduler->Text());
  log::Info("{}", status);
  troubles_.clear();
  timeout_ = Millis(message.welcome().timeout_ms());
  control_.ResetBackOff();
  Beat(Millis(message.welcome().heartbeat_ms()));
  blobs_.OnWelcome(OwnAddress(), Millis(message.welcome().uptime_ms()));
  PointAtScheduler(message.epoch());
  for (const auto& [key, replica] : replicas_.all()) {
    if (replica->report().epoch() < message.epoch()) shipper_.Rewind(key);
  }
  // Whatever broke the last control connection may have broken that one without a sign.
  for (Link* link : SideLinks()) link->DialAfter(Millis(message.welcome().side_links_after_ms()));
  if (std::ranges::any_of(replicas_.all(), [](const auto& entry) { return entry.second->has_ended(); }))
    shipper_.link().Hurry();
  const Status listening =
      message.welcome().submit_host() ? submit_socket_.Listen(setup_.config.socket) : Status();
  if (!listening.ok()) log::Warn("{}", listening.error().Line());
  systemd::ReportStatus(status);
  setup_.on_ready();
}

void Agent::PointAtScheduler(uint64_t epoch) {
  const std::string address = setup_.route.scheduler->Text();
  if (std::exchange(setup_.node_context.scheduler, address) != address) submit_socket_.OnNewLeader();
  replicas_.SetScheduler(address);
  prefetches_.SetScheduler(address);
  for (const auto& [key, replica] : replicas_.all()) replica->FollowScheduler(address, epoch);
  const std::string note = SchedulersNote(setup_.config);
  if (const auto saved = ReadFile(note, 65536); saved.ok() && *saved == leader_watch_.ToText()) return;
  if (const Status saved = ReplaceFile(note, leader_watch_.ToText()); !saved.ok())
    log::Warn("{}", saved.error().Line());
}

void Agent::OnNewLeader(Link& link) {
  log::Info("the scheduler at {} has taken over", setup_.route.scheduler->Text());
  heartbeat_.Cancel();
  for (Link* link : SideLinks()) link->Hold();
  prefetches_.EndAll();
  replicas_.Unpark(std::nullopt);
  control_.ResetBackOff();
  control_.TakeConnectionOf(link);
}

void Agent::OnTrouble(const Error& error) {
  const std::string tried = setup_.route.scheduler->Text();
  leader_watch_.OnBreak();
  heartbeat_.Cancel();
  for (Link* link : SideLinks()) link->Hold();
  // The order to end them might be lost.
  prefetches_.EndAll();
  replicas_.Unpark(std::nullopt);
  if (!troubles_.insert(tried + error.message).second) return;
  if (error.code == ErrorCode::kDenied) {
    log::Warn("if this node was removed, run `muster node join` on it with a new token");
  }
  const std::string status =
      Format("no connection to the scheduler at {}, and trying again: {}", tried, error.Line());
  log::Warn("{}", status);
  systemd::ReportStatus(status);
}

void Agent::Beat(Millis interval) {
  heartbeat_.Start(interval, [this, interval] {
    SendHeartbeat();
    watcher_.Measure();
    Beat(interval);
  });
}

void Agent::SendHeartbeat() {
  // Or its notices would be lost.
  if (!control_.is_open()) return;
  pb::AgentMessage message;
  pb::Heartbeat& beat = *message.mutable_heartbeat();
  beat.set_trouble(Trouble());
  for (std::string& notice : std::exchange(notices_, {})) beat.add_notices(std::move(notice));
  if (health_.failure()) beat.set_check_failure(*health_.failure());
  beat.mutable_activity_samples()->Assign(watcher_.activity_samples().begin(),
                                          watcher_.activity_samples().end());
  for (const auto& [uuid, reading] : gpus_.monitor().readings()) *beat.add_gpus() = reading;
  for (const auto& [key, replica] : replicas_.all()) {
    const auto usage = replica->has_ended() ? std::nullopt : replica->cgroups().job.Usage();
    if (!usage) continue;
    pb::Heartbeat::ReplicaUsage& entry = *beat.add_replicas();
    *entry.mutable_id() = replica->report().id();
    *entry.mutable_usage() = *usage;
  }
  Send(std::move(message));
}

void Agent::SendPeerReport() {
  pb::AgentMessage message;
  *message.mutable_peers() = peer_watch_.Report();
  Send(std::move(message));
}

void Agent::AskForLease() {
  pb::AgentMessage message;
  message.set_lease_from_ms(net::MonotonicNow().count());
  Send(std::move(message));
}

std::string Agent::Trouble() const {
  const std::string trouble = replicas_.Trouble();
  const std::string& user = disk_watch_.heaviest_user();
  return trouble.starts_with("its disk is full") && !user.empty()
             ? Format("{}, and {} has the most there", trouble, user)
             : trouble;
}

void Agent::Notify(const std::string& notice) {
  log::Warn("{}", notice);
  notices_.push_back(Printable(notice));
  SendHeartbeat();
}

void Agent::OnRebootResult(const pb::RebootResult& result) {
  const auto send = [this, result] {
    pb::AgentMessage message;
    *message.mutable_reboot() = result;
    Send(std::move(message));
    SendHeartbeat();
  };
  // The check must have seen what the command has changed.
  result.stays_up() && result.error().empty() ? health_.RunThen(send) : send();
}

void Agent::Obey(const pb::SchedulerMessage& message) {
  if (message.has_prepare() || message.has_steps()) {
    for (Link* link : SideLinks()) link->Hurry();
  }
  if (message.has_prepare()) {
    prefetches_.End(message.prepare().id().job());
    message.prepare().has_spare() ? replicas_.PrepareSpare(message.prepare())
                                  : replicas_.Prepare(message.prepare());
  } else if (message.has_unpark()) {
    replicas_.Unpark(message.unpark());
  } else if (message.has_blobs()) {
    ObeyBlobOrder(message.blobs());
  } else if (message.has_start()) {
    if (Replica* replica = Require(message.start().id())) replica->Start(message.start());
  } else if (message.has_stop()) {
    Replica* replica = Require(message.stop().id());
    if (replica != nullptr && message.stop().has_dead_peer()) survivor_watch_.Include(*replica);
    if (replica != nullptr) replica->Stop(message.stop());
  } else if (message.has_signal()) {
    if (Replica* replica = Require(message.signal().id())) replica->Signal(message.signal());
  } else if (message.has_steps()) {
    if (Replica* replica = replicas_.Find(KeyOf(message.steps().id()))) replica->SetSteps(message.steps());
  } else if (message.has_time_limit()) {
    if (Replica* replica = replicas_.Find(KeyOf(message.time_limit().id())))
      replica->SetTimeLimit(message.time_limit());
  } else if (message.has_roll_call()) {
    SendPeerReport();
  } else if (message.has_lease_from_ms()) {
    for (const auto& [key, replica] : replicas_.all()) replica->GrantLease(message.lease_from_ms());
  } else if (message.has_reboot()) {
    rebooter_.Obey(message.reboot());
  } else if (message.has_admins()) {
    if (const Status saved = SaveAdmins(setup_.config, message.admins()); !saved.ok())
      log::Warn("{}", saved.error().Line());
  } else if (message.has_probe()) {
    doctor_probe_.Examine(message.probe(), replicas_.resources());
  } else if (message.has_gpus_out()) {
    gpus_.monitor().SetOut({message.gpus_out().uuids().begin(), message.gpus_out().uuids().end()});
  } else if (message.has_inspect()) {
    watcher_.Inspect(message.inspect(), [this](pb::Inspection inspection) {
      pb::AgentMessage answer;
      *answer.mutable_inspection() = std::move(inspection);
      Send(std::move(answer));
    });
  } else if (message.has_recall()) {
    Recall(message.recall());
  } else if (message.has_forget()) {
    const std::string key = KeyOf(message.forget().id());
    if (replicas_.Find(key) == nullptr) return;
    forgotten_.insert(key);
    if (shipper_.ProgressOf(key) != LogShipper::Progress::kShipping) OnLogsStored(key);
  }
}

void Agent::ObeyBlobOrder(const pb::BlobOrder& order) {
  if (order.has_prefetch()) return prefetches_.Begin(order.prefetch(), replicas_.resources());
  order.has_end_prefetch_of_job() ? prefetches_.End(order.end_prefetch_of_job()) : blobs_.Obey(order);
}

void Agent::Recall(const pb::RecallJob& order) {
  const Replica* replica = Require(order.id());
  if (replica == nullptr) return;
  if (order.is_known()) {
    shipper_.Rewind(KeyOf(order.id()));
    return OnStatus(*replica);
  }
  pb::AgentMessage message;
  *message.mutable_recalled() = replica->Recall();
  *message.mutable_recalled()->mutable_report() = ReportOf(*replica);
  Send(std::move(message));
}

Replica* Agent::Require(const pb::ReplicaId& id) {
  if (Replica* replica = replicas_.Find(KeyOf(id))) return replica;
  pb::AgentMessage message;
  *message.mutable_report()->mutable_id() = id;
  message.mutable_report()->set_logs_stored(true);
  message.mutable_report()->set_logs_incomplete(true);
  message.mutable_report()->mutable_status()->set_phase(pb::ReplicaStatus::GONE);
  message.mutable_report()->mutable_status()->set_error("its node no longer has it");
  Send(std::move(message));
  return nullptr;
}

void Agent::RecheckGpus(const Replica& replica) {
  const auto has_failed = [](const pb::Process& process) {
    return process.exit_code() != 0 && !process.prompted();
  };
  std::set<std::string> uuids;
  for (const std::string& uuid : replica.report().placement().gpus()) {
    if (gpus_.monitor().readings().contains(uuid)) uuids.insert(uuid);
  }
  const std::string key = KeyOf(replica.report().id());
  if (uuids.empty() || !replica.has_ended() ||
      std::ranges::none_of(replica.report().status().processes(), has_failed) ||
      !rechecked_.try_emplace(key, false).second)
    return;
  gpus_.monitor().Recheck(uuids, [this, key] {
    const Replica* checked = replicas_.Find(key);
    if (checked == nullptr) return;
    rechecked_[key] = true;
    SendHeartbeat();
    pb::AgentMessage message;
    *message.mutable_report() = ReportOf(*checked);
    Send(std::move(message));
  });
}

void Agent::OnStatus(const Replica& replica) {
  if (replica.has_data() && replica.report().status().phase() == pb::ReplicaStatus::PREPARED) blobs_.Look();
  RecheckGpus(replica);
  peer_watch_.Include(replica);
  // First, so that the job is not placed here again.
  if (replica.report().status().node_at_fault()) SendHeartbeat();
  const auto has_failed = [](const pb::Process& process) { return process.exit_code() != 0; };
  if (replica.has_ended() && std::ranges::any_of(replica.report().status().processes(), has_failed))
    health_.RunSoon();
  // Its job waits for its logs.
  if (replica.has_ended()) shipper_.link().Hurry();
  shipper_.Update(replica);
  pb::AgentMessage message;
  *message.mutable_report() = ReportOf(replica);
  Send(std::move(message));
}

void Agent::OnLogsStored(const std::string& key) {
  pb::AgentMessage message;
  if (shipper_.ProgressOf(key) == LogShipper::Progress::kShipping || forgotten_.erase(key) == 0) {
    *message.mutable_report() = ReportOf(*replicas_.Find(key));
    return Send(std::move(message));
  }
  const Replica& replica = *replicas_.Find(key);
  // Its directory then stays, and the next connection tries again.
  if (const Status kept = replica.has_unsaved_files() ? unsent_files_.Keep(replica) : Status(); !kept.ok()) {
    return log::Warn("{}", kept.error().Line());
  }
  shipper_.Drop(key);
  rechecked_.erase(key);
  replicas_.Remove(key);
}

pb::ReplicaReport Agent::ReportOf(const Replica& replica) const {
  pb::ReplicaReport report = replica.report();
  const LogShipper::Progress progress = shipper_.ProgressOf(KeyOf(report.id()));
  // The scheduler gives its verdict once the logs are stored, and that must not be before the GPUs' check.
  const auto recheck = rechecked_.find(KeyOf(report.id()));
  report.set_logs_stored(progress != LogShipper::Progress::kShipping &&
                         (recheck == rechecked_.end() || recheck->second));
  report.set_checks_gpus(recheck != rechecked_.end() && !recheck->second);
  for (pb::StepStatus& step : *report.mutable_status()->mutable_steps()) {
    step.set_logs_stored(step.ended() && !shipper_.IsShipping(KeyOf(report.id()), step.number()));
  }
  if (replica.has_unsaved_files()) report.set_kept_dir(unsent_files_.PathFor(replica));
  const bool cut_short =
      report.status().phase() == pb::ReplicaStatus::GONE && !report.status().processes().empty();
  report.set_logs_incomplete(cut_short || progress == LogShipper::Progress::kIncomplete);
  return report;
}

void Agent::Send(pb::AgentMessage message) {
  message.set_cluster_id(setup_.identity.cluster_id);
  message.set_epoch(setup_.identity.epoch);
  control_.Send(message.SerializeAsString());
}

}  // namespace muster::agent
