#include "tests/simulator/scheduler.h"

#include <cstdio>

#include "common/os/files.h"
#include "scheduler/recovery/restore.h"
#include "tests/simulator/invariants.h"

namespace muster::sim {
namespace {

// Making a key for each seed would take longer than the rest.
const net::Credential& SharedAuthority() {
  static const net::Credential made = net::MakeAuthority("simulator");
  return made;
}

}  // namespace

Scheduler::Process::Process(Scheduler& host)
    : loop(host.time_, host.clock_error_, [&host](const net::Task& task) { host.Run(task); }),
      store(host.OpenStore()),
      disk(host.config_.state_dir, host.config_.disk_reserve_mib),
      engine(loop, store, disk, host.config_.core,
             *scheduler::LoadSnapshot(store, loop.WallMicros(), host.config_.core.rules.half_life)),
      is_observed((engine.Observe(std::bind_front(&Scheduler::OnCommit, &host)), true)),
      parts(loop, engine, host.config_, SharedAuthority(), scheduler::HostAccounts::kNone) {}

Scheduler::Scheduler(Timeline& time, Truth& truth, scheduler::Config config, bool has_standby, bool trace)
    : time_(time), truth_(truth), config_(std::move(config)), trace_(trace) {
  MUSTER_CHECK(MakeDirs(config_.LogsDir()).ok() && blobs::BlobStore::Prepare(config_.BlobsDir()).ok());
  store::Store store = OpenStore();
  MUSTER_CHECK(scheduler::FoundCluster(store, "simulated", {}).ok());
  truth_.disk.cluster = *store.Cluster();
  if (has_standby) standby_ = std::make_unique<Standby>(time_, contents_, config_.state_dir + "/keys");
  Boot(boots_);
}

Scheduler::~Scheduler() { (void)RemoveTree(config_.state_dir); }

std::shared_ptr<Connection> Scheduler::Accept(const std::string& node, Endpoint endpoint) {
  if (!is_up()) return nullptr;
  auto connection = std::make_shared<Connection>();
  connections_.push_back(connection);
  connection->on_send = [this, endpoint, &own = *connection](const std::string& bytes) {
    pb::SchedulerMessage order;
    if (endpoint == Endpoint::kControl && order.ParseFromString(bytes)) CheckMessage(truth_, order);
    own.to_agent(&bytes);
    if (!order.has_heartbeat()) MaybeCrash();
  };
  scheduler::Scheduler& parts = process_->parts;
  endpoint == Endpoint::kControl ? parts.agents.Accept(node, connection)
                                 : parts.log_intake.Accept(node, connection);
  return connection;
}

void Scheduler::Receive(Connection& connection, const std::string& message) {
  Run([&] { connection.Receive(message); });
}

void Scheduler::OnHangUp(Connection& connection) {
  Run([&] { connection.OnHangUp(); });
}

Result<scheduler::Caller> Scheduler::Identify(const std::string& token) const {
  MUSTER_ASSIGN(const std::optional<scheduler::Caller> caller,
                process_->parts.access.IdentifyAtOnce({}, "Bearer " + token));
  return caller.value();
}

void Scheduler::CrashSoon(Millis outage) {
  if (is_up()) coming_outage_ = outage;
}

void Scheduler::Restore(Millis outage) {
  Stop(outage);
  const uint64_t highest_job = truth_.disk.cluster.last_job();
  std::tie(contents_, truth_.disk) = backup_.value();
  truth_.was_restored = true;
  store::Store store = OpenStore();
  MUSTER_CHECK(
      scheduler::BeginEpoch(store, config_.core, {.last_job = highest_job}, {time_.now(), WallMicros()})
          .ok());
  const core::Snapshot restored = *scheduler::LoadSnapshot(store, WallMicros());
  truth_.disk.cluster = restored.cluster;
  for (const auto& [id, job] : truth_.disk.jobs)
    truth_.known_jobs[id] = truth_.disk.jobs[id] = *store.Job(id);
}

void Scheduler::CheckCopies() {
  if (standby_) standby_->CheckEqual();
  CheckFiles(truth_, blobs::BlobStore({.dir = config_.BlobsDir()}));
}

store::Store Scheduler::OpenStore() {
  if (standby_) return standby_->TakeOver([this] { MaybeCrash(); });
  return std::move(*store::Store::Open(std::make_unique<MemoryDatabase>(contents_, [this] { MaybeCrash(); }),
                                       "memory", config_.state_dir + "/keys"));
}

void Scheduler::Boot(uint64_t boot) {
  if (boot != boots_) return;
  process_ = std::make_unique<Process>(*this);
  MUSTER_CHECK(process_->parts.Resume().ok());
}

void Scheduler::Run(const net::Task& task) {
  try {
    if (is_up()) task();
  } catch (const Crash&) {
    if (trace_) std::puts(Format("{:8} the scheduler crashes", time_.now().count()).c_str());
    Stop(coming_outage_.value());
  }
}

void Scheduler::MaybeCrash() {
  if (coming_outage_ && time_.OneIn(4)) throw Crash();
}

void Scheduler::Stop(Millis outage) {
  coming_outage_.reset();
  for (const auto& each : std::exchange(connections_, {})) {
    if (const auto connection = each.lock()) connection->Close();
  }
  process_.reset();
  truth_.trespassing_since.clear();
  time_.After(outage, [this, boot = ++boots_] { Boot(boot); });
}

void Scheduler::OnCommit(const scheduler::Committed& committed, const core::Effects& effects) {
  if (!effects.records.empty()) CheckSharing(truth_.disk, committed.state, effects);
  CheckCalendar(truth_, committed.state, effects);
  for (const pb::Record& record : effects.records) {
    if (record.has_event()) Trace(record.event().event());
    if (record.has_removal()) CheckRemoval(truth_, record.removal(), config_.retention.jobs);
    NoteRecord(truth_, record);
  }
  if (!effects.records.empty()) CheckExperiments(truth_);
  if (time_.OneIn(effects.records.empty() ? 32 : 3)) CheckReload(committed.store, committed.state);
  if (!effects.records.empty()) MaybeCrash();
}

void Scheduler::Trace(const pb::Event& event) {
  digest_ = digest_ * 31 + std::hash<std::string>()(event.SerializeAsString());
  if (!trace_) return;
  std::puts(Format("{:8} {} {}{}: {}", time_.now().count(), pb::Event::Kind_Name(event.kind()), event.job(),
                   event.node(), event.message())
                .c_str());
}

}  // namespace muster::sim
