#include "tests/simulator/scheduler.h"

#include <cstdio>

#include "tests/simulator/invariants.h"

namespace muster::sim {

using namespace std::chrono_literals;

Scheduler::Scheduler(Timeline& time, Truth& truth, core::Settings settings, bool trace)
    : time_(time), truth_(truth), settings_(std::move(settings)), trace_(trace) {
  Boot();
}

std::shared_ptr<Connection> Scheduler::Accept(const std::string& node) {
  return is_up() ? open_.emplace_back(std::make_shared<Connection>(Connection{node, ++last_serial_}))
                 : nullptr;
}

// It is the core that must tell an old connection from a new one.
void Scheduler::Receive(const std::shared_ptr<Connection>& connection, const pb::AgentMessage& message) {
  if (!connection->at_scheduler) return;
  FlushSoon(time_.UpTo(3ms));
  if (!core_->Apply(core::FromAgent{connection->node, message, connection->serial}, Now()).ok()) {
    return OnClosed(connection);
  }
  if (message.has_hello()) current_[connection->node] = connection;
}

void Scheduler::OnClosed(const std::shared_ptr<Connection>& connection) {
  if (!connection->at_scheduler) return;
  MUSTER_CHECK(core_->Apply(core::AgentLeft{connection->node, connection->serial}, Now()).ok());
  Close(connection);
  FlushSoon(0ms);
}

void Scheduler::Request(const std::string& key, const core::Input& input, Answer answer) {
  if (!is_up()) return;
  pb::RequestRecord request;
  request.set_key(key);
  const auto stored = truth_.disk.requests.find(key);
  const auto earlier = core_->Recall(
      request, stored == truth_.disk.requests.end() ? std::nullopt : std::optional(stored->second));
  Result<uint64_t> outcome = earlier->value_or(0);
  if (!*earlier) {
    const Status applied = core_->Apply(input, Now());
    outcome = applied.ok() ? Result<uint64_t>(core_->cluster().last_job()) : applied.error();
    request.set_job(core_->cluster().last_job());
    if (applied.ok()) core_->Remember(request);
  }
  answers_.emplace_back([answer = std::move(answer), outcome] { answer(outcome); });
  FlushSoon(time_.UpTo(3ms));
}

void Scheduler::CrashSoon(Millis outage) {
  if (is_up()) coming_outage_ = outage;
}

core::Now Scheduler::Now() const { return {time_.now(), (time_.now() + clock_error_ + 24h).count() * 1000}; }

void Scheduler::Boot() {
  core_.emplace(settings_, SnapshotOf(truth_.disk), time_.Pick(UINT32_MAX), Now());
  FlushSoon(0ms);
}

bool Scheduler::CrashesHere() {
  if (!coming_outage_ || !time_.OneIn(4)) return false;
  if (trace_) std::puts(Format("{:8} the scheduler crashes", time_.now().count()).c_str());
  core_.reset();
  answers_.clear();
  while (!open_.empty()) Close(std::shared_ptr(open_.back()));
  time_.After(*std::exchange(coming_outage_, std::nullopt), [this] { Boot(); });
  return true;
}

void Scheduler::Close(const std::shared_ptr<Connection>& connection) {
  if (std::exchange(connection->at_scheduler, false)) connection->send(nullptr);
  std::erase(open_, connection);
}

void Scheduler::FlushSoon(Millis delay) {
  const Millis when = time_.now() + delay;
  if (when >= flush_at_) return;
  flush_at_ = when;
  time_.At(when, [this, when] {
    if (flush_at_ != when) return;
    flush_at_ = Millis::max();
    if (is_up()) Flush();
  });
}

void Scheduler::Flush() {
  // A small budget leaves work for the next batch.
  core_->Plan(Now(), 1 + time_.Pick(8));
  const core::Effects effects = core_->TakeEffects();
  if (!effects.records.empty()) {
    CheckSharing(truth_.disk, core_->state(), effects);
    // All that is unsynced goes with it.
    if (CrashesHere()) return;
    for (const pb::Record& record : effects.records) Write(record);
    if (CrashesHere()) return;
  }
  if (time_.OneIn(effects.records.empty() ? 32 : 3)) CheckReload(truth_.disk, core_->state());
  for (const std::string& node : effects.hang_ups) {
    if (current_.contains(node)) Close(current_.at(node));
  }
  for (const core::Message& message : effects.messages) {
    CheckMessage(truth_, message.body);
    if (const auto& connection = current_.at(message.node); connection->at_scheduler) {
      connection->send(&message.body);
    }
    if (!message.body.has_heartbeat() && CrashesHere()) return;
  }
  for (const auto& answer : std::exchange(answers_, {})) {
    answer();
    if (CrashesHere()) return;
  }
  if (const Millis next = core_->NextWakeup(); next != Millis::max()) {
    FlushSoon(std::max(next - time_.now(), 0ms));
  }
}

void Scheduler::Write(const pb::Record& record) {
  Disk& disk = truth_.disk;
  if (record.has_cluster()) disk.cluster = record.cluster();
  if (record.has_node()) disk.nodes[record.node().name()] = record.node();
  if (record.has_node_removed()) disk.nodes.erase(record.node_removed());
  if (record.has_request()) disk.requests[record.request().key()] = record.request();
  if (record.has_attempt()) {
    truth_.gang_sizes[record.attempt().attempt().uid()] = record.attempt().attempt().replicas_size();
  }
  if (record.has_removal()) {
    disk.jobs.erase(record.removal().job());
    disk.removed.insert(record.removal().job());
    if (record.removal().array() != 0) ++disk.removed_elements;
  }
  if (record.has_step()) {
    CheckRecord(truth_, record.step());
    std::set<uint32_t>& open = truth_.open_steps[{record.step().job(), record.step().attempt()}];
    record.step().has_ended() ? void(open.erase(record.step().number()))
                              : void(open.insert(record.step().number()));
  }
  if (record.has_job()) {
    const pb::JobRecord& job = disk.jobs[record.job().id()] = record.job();
    truth_.gang_sizes[job.attempt().uid()] = job.attempt().replicas_size();

    truth_.known_jobs[job.id()] = job;
    CheckRecord(truth_, job);
  }
  if (!record.has_event()) return;
  const pb::Event& event = record.event().event();
  digest_ = digest_ * 31 + std::hash<std::string>()(event.SerializeAsString());
  if (trace_) {
    std::puts(Format("{:8} {} {}{}: {}", time_.now().count(), pb::Event::Kind_Name(event.kind()), event.job(),
                     event.node(), event.message())
                  .c_str());
  }
  if (event.kind() == pb::Event::ENDED) truth_.outcomes[event.job()].insert(event.state());
  if (event.kind() != pb::Event::NODE_DOWN) return;
  for (auto& [key, life] : truth_.lives) life.node_declared_down |= life.placement.node() == event.node();
}

}  // namespace muster::sim
