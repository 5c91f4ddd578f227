#include "scheduler/core/state.h"

#include "common/timestamps.h"

namespace muster::core {
namespace {

pb::EventRecord& AddEvent(State& state, pb::Event::Kind kind, std::string message) {
  state.cluster.set_last_event(state.cluster.last_event() + 1);
  pb::EventRecord& record = *state.effects.records.emplace_back().mutable_event();
  pb::Event& event = *record.mutable_event();
  event.set_sequence(state.cluster.last_event());
  *event.mutable_time() = ToTimestamp(state.now.wall_micros);
  event.set_kind(kind);
  event.set_message(std::move(message));
  return record;
}

}  // namespace

void Touch(State& state, const pb::JobRecord& job) {
  state.changed_jobs.insert(job.id());
  state.jobs_to_advance.insert(job.id());
}

void Announce(State& state, pb::JobRecord& job, pb::Event::Kind kind, std::string message) {
  pb::EventRecord& record = AddEvent(state, kind, std::move(message));
  record.set_job(job.id());
  record.set_ordinal(job.event_count());
  record.mutable_event()->set_job(std::to_string(job.id()));
  record.mutable_event()->set_state(job.state());
  record.mutable_event()->set_reason(job.reason());
  job.set_event_count(job.event_count() + 1);
  job.set_last_event(record.event().sequence());
  state.changed_jobs.insert(job.id());
}

void Announce(State& state, const Node& node, pb::Event::Kind kind, std::string message) {
  AddEvent(state, kind, std::move(message)).mutable_event()->set_node(node.record.name());
}

void SetState(pb::JobRecord& job, pb::JobState::Value value, pb::Reason::Value reason, std::string message) {
  job.set_state(value);
  job.set_reason(reason);
  job.set_message(std::move(message));
}

void Send(State& state, const std::string& node, pb::SchedulerMessage message) {
  const auto found = state.nodes.find(node);
  if (found == state.nodes.end() || !found->second.connected) return;
  message.set_cluster_id(state.cluster.id());
  message.set_epoch(state.cluster.epoch());
  state.effects.messages.push_back({node, std::move(message)});
}

void Hold(State& state, pb::JobRecord& job, pb::Allocation allocation) {
  for (const pb::Placement& placement : allocation.placements()) {
    state.supply.hosts.at(placement.node()).Take(placement);
    state.nodes.at(placement.node()).jobs.insert(job.id());
  }
  *job.mutable_allocation() = std::move(allocation);
}

void Release(State& state, pb::JobRecord& job) {
  for (const pb::Placement& placement : job.allocation().placements()) {
    state.supply.hosts.at(placement.node()).Give(placement);
    state.nodes.at(placement.node()).jobs.erase(job.id());
    ++state.supply.room_version;
  }
  job.clear_allocation();
}

void Recount(State& state, const Node& node) {
  using Standing = policy::Host::Standing;
  policy::Host host(node.record.inventory());
  if (node.record.down()) host.standing = Standing::kDown;
  if (node.connected && node.strays.empty()) host.standing = Standing::kReady;
  for (const uint64_t job : node.jobs) {
    for (const pb::Placement& placement : state.jobs.at(job).allocation().placements()) {
      if (placement.node() == node.record.name()) host.Take(placement);
    }
  }
  state.supply.hosts[node.record.name()] = std::move(host);
  ++state.supply.room_version;
  ++state.supply.hosts_version;
}

}  // namespace muster::core
