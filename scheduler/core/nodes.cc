#include "scheduler/core/nodes.h"

#include "common/format.h"
#include "common/text.h"
#include "jobspec/model/limits.h"
#include "scheduler/core/replicas.h"

namespace muster::core {
namespace {

void Store(State& state, const Node& node) {
  *state.effects.records.emplace_back().mutable_node() = node.record;
}

void ExpectWord(State& state, const std::string& node) {
  state.node_deadlines.Set(node, state.now.monotonic + state.settings.node_timeout);
}

// They were meant for a connection that is gone.
void DropMessages(State& state, const std::string& node) {
  std::erase_if(state.effects.messages, [&](const Message& message) { return message.node == node; });
  std::erase(state.effects.hang_ups, node);
}

Status CheckHello(const State& state, const pb::AgentMessage& message) {
  if (message.cluster_id() != state.cluster.id())
    return Invalid("this node belongs to another cluster", "join it afresh");
  if (message.epoch() > state.cluster.epoch()) {
    return Invalid("this node has known a later state of the cluster",
                   "start the scheduler on its newest data");
  }
  if (message.hello().protocol() != pb::Protocol::CURRENT) {
    return Invalid(Format("the agent speaks protocol {} and the scheduler {}", message.hello().protocol(),
                          int{pb::Protocol::CURRENT}),
                   "run the same release on both");
  }
  const pb::Inventory& inventory = message.hello().inventory();
  std::set<std::string> uuids;
  for (const pb::Gpu& gpu : inventory.gpus()) uuids.insert(gpu.uuid());
  if (inventory.cpus() > jobspec::kMaxCpus || inventory.memory_mib() > jobspec::kMaxMemoryMib ||
      uuids.size() > jobspec::kMaxGpus || std::cmp_not_equal(uuids.size(), inventory.gpus_size())) {
    return Invalid("the node's inventory is over the limits, or lists a GPU twice");
  }
  return {};
}

Status OnHello(State& state, const FromAgent& input) {
  MUSTER_TRY(CheckHello(state, input.message));
  const pb::Hello& hello = input.message.hello();
  DropMessages(state, input.node);
  Node& node = state.nodes[input.node];
  node.record.set_name(input.node);
  *node.record.mutable_inventory() = hello.inventory();
  node.record.set_boot_id(hello.boot_id());
  node.record.set_version(hello.version());
  node.record.set_down(false);
  node.connected = true;
  node.strays.clear();
  Store(state, node);
  Recount(state, node);
  Announce(state, node, pb::Event::NODE_READY, "connected");
  ExpectWord(state, input.node);

  pb::SchedulerMessage message;
  message.mutable_welcome()->set_heartbeat_ms(static_cast<uint32_t>(state.settings.heartbeat().count()));
  message.mutable_welcome()->set_timeout_ms(static_cast<uint32_t>(state.settings.node_timeout.count()));
  Send(state, input.node, std::move(message));
  Reconcile(state, node, hello);
  return {};
}

}  // namespace

Status Handle(State& state, const FromAgent& input) {
  if (input.message.has_hello()) return OnHello(state, input);
  const auto found = state.nodes.find(input.node);
  if (found == state.nodes.end() || !found->second.connected)
    return Invalid("a connection must start with a hello");
  ExpectWord(state, input.node);
  if (input.message.has_report()) OnReport(state, found->second, input.message.report());
  if (input.message.has_heartbeat()) {
    pb::SchedulerMessage echo;
    echo.mutable_heartbeat();
    Send(state, input.node, std::move(echo));
  }
  return {};
}

Status Handle(State& state, const AgentLeft& input) {
  const auto found = state.nodes.find(input.node);
  if (found == state.nodes.end() || !found->second.connected) return {};
  DropMessages(state, input.node);
  found->second.connected = false;
  Recount(state, found->second);
  Announce(state, found->second, pb::Event::NODE_UNREACHABLE, "its agent disconnected");
  return {};
}

Status Handle(State& state, const RemoveNode& input) {
  const auto found = state.nodes.find(input.node);
  if (found == state.nodes.end())
    return Error{ErrorCode::kNotFound, "there is no node " + Quoted(input.node)};
  const Node& node = found->second;
  if (!node.jobs.empty()) {
    return Error{ErrorCode::kConflict, Format("{} still holds job {}", input.node, *node.jobs.begin()),
                 "cancel its jobs, or wait for them to end"};
  }
  Announce(state, node, pb::Event::NODE_REMOVED, "removed");
  state.effects.records.emplace_back().set_node_removed(input.node);
  state.effects.hang_ups.push_back(input.node);
  state.node_deadlines.Clear(input.node);
  state.supply.hosts.erase(input.node);
  ++state.supply.hosts_version;
  ++state.supply.room_version;
  state.nodes.erase(found);
  return {};
}

void OnSilence(State& state, Node& node) {
  const std::string why = "silent for " + FormatDuration(state.settings.node_timeout);
  DropMessages(state, node.record.name());
  if (std::exchange(node.connected, false)) state.effects.hang_ups.push_back(node.record.name());
  node.record.set_down(true);
  Store(state, node);
  Recount(state, node);
  Announce(state, node, pb::Event::NODE_DOWN, why);
  LoseReplicas(state, node, "its node was " + why);
}

void Resume(State& state, pb::NodeRecord record) {
  Node& node = state.nodes[record.name()];
  node.record = std::move(record);
  Recount(state, node);
  if (!node.record.down()) ExpectWord(state, node.record.name());
}

}  // namespace muster::core
