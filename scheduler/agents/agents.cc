#include "scheduler/agents/agents.h"

#include <deque>

#include "common/logging/logging.h"
#include "common/net/http_server.h"
#include "jobspec/model/slurm_components.h"

namespace muster::scheduler {

// Its channel's callbacks keep it alive.
struct Agents::Link {
  Link(net::Executor& loop, std::string name, uint64_t number,
       const std::shared_ptr<net::Channel>& connection)
      : node(std::move(name)), serial(number), channel(connection), deadline(loop) {}

  void Send(const pb::SchedulerMessage& message) const {
    if (const auto open = channel.lock()) open->Send(message.SerializeAsString());
  }

  void Close() const {
    if (const auto open = channel.lock()) open->Close();
  }

  std::string node;
  uint64_t serial;
  std::weak_ptr<net::Channel> channel;
  // Orders wait here without their payloads, which together could be huge.
  std::deque<pb::SchedulerMessage> outbox;
  // For as long as the core does not watch this connection.
  net::Timer deadline;
  bool refused = false;
};

Agents::Agents(net::Executor& loop, Engine& engine, const Authority& authority, const Access& access,
               pb::Schedulers schedulers)
    : loop_(loop),
      engine_(engine),
      authority_(authority),
      access_(access),
      schedulers_(std::move(schedulers)) {
  engine.Observe([this](const Committed&, const core::Effects& effects) { Deliver(effects); });
}

void Agents::Accept(const std::string& node, const std::shared_ptr<net::Channel>& channel) {
  const auto link = std::make_shared<Link>(loop_, node, ++last_serial_, channel);
  link->deadline.Start(net::HttpServer::kPatience, [silent = link.get()] { silent->Close(); });
  channel->Open({.on_message = [this, link](std::string_view bytes) { OnMessage(link, bytes); },
                 .on_close = [this, link](const Error&) { Drop(*link); },
                 .on_drained = [this, link] { Pump(*link); }});
}

void Agents::OnMessage(const std::shared_ptr<Link>& link, std::string_view bytes) {
  if (link->refused) return;
  pb::AgentMessage message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return Refuse(*link, Invalid("its message is malformed"));
  }
  const auto current = links_.find(link->node);
  const bool is_new = current == links_.end() || current->second != link;
  if (is_new != message.has_hello()) {
    return Refuse(*link, Invalid("a connection must have one hello, at its start"));
  }
  if (message.has_recalled()) return take_recalled_(link->node, message.recalled());
  if (message.has_inspection()) return take_inspection_(link->node, std::move(*message.mutable_inspection()));
  if (message.has_blobs()) return take_blobs_(link->node, std::move(*message.mutable_blobs()));
  if (message.has_probe()) return take_result_(link->node, std::move(*message.mutable_probe()));
  if (const Status applied = engine_.Apply(core::FromAgent{link->node, std::move(message), link->serial});
      !applied.ok()) {
    return Refuse(*link, applied.error());
  }
  if (!is_new) return;
  link->deadline.Cancel();
  if (current != links_.end()) current->second->Close();
  links_[link->node] = link;
  refusals_.erase(link->node);
}

Status Agents::Tell(const std::string& node, pb::SchedulerMessage message) {
  const auto link = links_.find(node);
  if (link == links_.end()) {
    return Error{ErrorCode::kUnavailable, refusals_.contains(node)
                                              ? "the scheduler refuses it: " + refusals_.at(node).Line()
                                              : "its agent is not connected"};
  }
  if (message.blobs().has_prefetch()) MUSTER_TRY(Complete(*message.mutable_blobs()->mutable_prefetch()));
  message.set_cluster_id(engine_.uncommitted().cluster.id());
  message.set_epoch(engine_.uncommitted().cluster.epoch());
  link->second->Send(message);
  return {};
}

// The agent hangs up when it reads this.
void Agents::Refuse(Link& link, const Error& error) {
  log::Warn("refused node {}: {}", link.node, error.Line());
  pb::SchedulerMessage message;
  message.set_refusal(error.Line());
  link.Send(message);
  link.refused = true;
  refusals_[link.node] = error;
  link.outbox.clear();
  link.deadline.Start(std::chrono::seconds(5), [&link] { link.Close(); });
  Drop(link);
}

void Agents::Drop(const Link& link) {
  const auto current = links_.find(link.node);
  if (current == links_.end() || current->second.get() != &link) return;
  MUSTER_CHECK(engine_.Apply(core::AgentLeft{link.node, link.serial}).ok());
  links_.erase(current);
}

void Agents::Deliver(const core::Effects& effects) {
  for (const std::string& node : effects.hang_ups) {
    if (const auto entry = links_.extract(node)) entry.mapped()->Close();
  }
  for (const core::Message& message : effects.messages) {
    const auto link = links_.find(message.node);
    if (link == links_.end()) continue;
    link->second->outbox.push_back(message.body);
    Pump(*link->second);
  }
}

// Handshakes are costly, and must leave time for those of nodes that are still to come back.
void Agents::Complete(const std::string& node, pb::Welcome& welcome) {
  constexpr Millis kTurn{20};
  constexpr int64_t kAtOnce = 100;
  const Millis now = loop_.Now();
  // Each node that is not down has a deadline.
  const int64_t awaited = std::ssize(engine_.uncommitted().node_deadlines) - std::ssize(links_);
  last_turn_ = std::max(last_turn_ + kTurn, now + (awaited / 2 - kAtOnce) * kTurn);
  welcome.set_side_links_after_ms(static_cast<uint32_t>((std::max(last_turn_, now) - now).count()));
  welcome.set_uptime_ms(engine_.uncommitted().UptimeAt(now).count());
  welcome.set_submit_host(access_.IsSubmitHost(node));
}

Status Agents::Complete(pb::Prepare& prepare) const {
  MUSTER_ASSIGN(*prepare.mutable_payload(), engine_.store().Payload(prepare.id().job()));
  if (prepare.has_container() && !prepare.container().inherits_env())
    prepare.mutable_payload()->clear_environment();
  prepare.set_token(authority_.JobToken(prepare.id().job(), prepare.id().attempt_uid()));
  std::vector<std::string> names(prepare.secret_variables().begin(), prepare.secret_variables().end());
  if (!prepare.container().registry_auth().empty()) names.push_back(prepare.container().registry_auth());
  for (const std::string& name : names) {
    const auto secret = engine_.store().Secret(prepare.user(), name);
    if (IsMissing(secret)) continue;
    MUSTER_TRY(secret);
    (*prepare.mutable_secrets())[name] = secret->value();
  }
  return {};
}

// The record grows with the gang, so only some replicas of a large one get it.
Status Agents::Complete(pb::Start& start) {
  constexpr size_t kMaxBytesPerGang = size_t{4} << 20;
  if (sealed_attempt_ != start.id().attempt_uid()) {
    MUSTER_ASSIGN(const pb::JobRecord job, engine_.store().Job(start.id().job()));
    if (job.attempt().uid() != start.id().attempt_uid()) return {};
    sealed_attempt_ = job.attempt().uid();
    pb::RecallRecord record;
    *record.mutable_job() = job;
    MUSTER_ASSIGN(*record.mutable_payload(), engine_.store().Payload(job.id()));
    sealed_job_ = authority_.Seal(record);
    sealed_every_ = 1 + sealed_job_.sealed().size() * job.attempt().replicas_size() / kMaxBytesPerGang;
  }
  if (start.id().position() % sealed_every_ == 0) *start.mutable_job() = sealed_job_;
  return {};
}

Status Agents::Complete(pb::Steps& steps) const {
  for (pb::Steps::Wanted& wanted : *steps.mutable_wanted()) {
    if (!wanted.has_start()) continue;
    MUSTER_ASSIGN(pb::StepRecord record,
                  engine_.store().Step(steps.id().job(), steps.id().attempt(), wanted.number()));
    *wanted.mutable_start()->mutable_command() =
        jobspec::CommandOfComponent(std::move(*record.mutable_command()), wanted.start().component());
    if (record.has_ended()) wanted.clear_start();
  }
  return {};
}

void Agents::Pump(Link& link) {
  constexpr size_t kEnoughQueued = size_t{1} << 20;
  const auto channel = link.channel.lock();
  for (; channel && !link.outbox.empty() && channel->queued_bytes() < kEnoughQueued;
       link.outbox.pop_front()) {
    pb::SchedulerMessage& message = link.outbox.front();
    if (message.has_welcome()) {
      Complete(link.node, *message.mutable_welcome());
      *message.mutable_schedulers() = schedulers_;
    }
    Status completed = message.has_prepare() ? Complete(*message.mutable_prepare()) : Status();
    if (message.has_start()) completed = Complete(*message.mutable_start());
    if (message.has_steps()) completed = Complete(*message.mutable_steps());
    // The job has been removed since.
    if (IsMissing(completed)) continue;
    if (!completed.ok()) log::Fatal(completed.error().Line());
    link.Send(message);
    if (message.has_welcome()) TellOfAdmins(link.node);
  }
}

void Agents::TellOfAdmins() {
  for (const auto& [node, link] : links_) TellOfAdmins(node);
}

void Agents::TellOfAdmins(const std::string& node) {
  const auto& nodes = engine_.uncommitted().nodes;
  if (!nodes.contains(node) || !nodes.at(node).record.inventory().limits_ssh()) return;
  pb::SchedulerMessage message;
  message.mutable_admins()->mutable_names()->Assign(access_.rules().admins.begin(),
                                                    access_.rules().admins.end());
  // A node that is not connected is told when it connects.
  (void)Tell(node, std::move(message));
}

}  // namespace muster::scheduler
