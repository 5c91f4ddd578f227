#include "scheduler/core/peers.h"

#include <algorithm>

namespace muster::core {
namespace {

constexpr size_t kWatchedHosts = 2;
// Settings::peer_timeout in probes. A watcher speaks up after two lost probes, and the roll call takes the
// rest. The scheduler counts rounds and not time, so that its own pauses count against nobody.
constexpr int kProbesPerTimeout = 8;
constexpr uint32_t kRollCallRounds = 6;
// A watcher's report is good for this many rounds.
constexpr int kRoundsPerReport = 3;

Millis ProbeInterval(const State& state) {
  return std::max(state.settings.peer_timeout / kProbesPerTimeout, Millis(50));
}

// The nodes on the next hosts of the gang's ring. `direction` is 1 for those that the replica at `position`
// watches, and -1 for those that watch it.
std::vector<const Node*> Neighbours(const State& state, const pb::Attempt& attempt, int position,
                                    int direction) {
  const int size = attempt.replicas_size();
  std::vector<const Node*> found;
  std::set<std::string_view> addresses = {attempt.replicas(position).address()};
  for (int distance = 1; distance < size && found.size() < kWatchedHosts; ++distance) {
    const pb::Replica& peer = attempt.replicas((position + size + direction * distance) % size);
    if (!addresses.insert(peer.address()).second) continue;
    const auto node = state.nodes.find(peer.node());
    if (node == state.nodes.end()) continue;
    const pb::Inventory& inventory = node->second.record.inventory();
    if (inventory.watches_peers() && inventory.probe_port() != 0) found.push_back(&node->second);
  }
  return found;
}

std::set<std::string> WatchersOf(const State& state, const Node& node) {
  std::set<std::string> watchers;
  for (const uint64_t id : node.jobs) {
    const pb::Attempt& attempt = state.jobs.at(id).attempt();
    if (attempt.steps().empty()) continue;
    for (int position = 0; position < attempt.replicas_size(); ++position) {
      if (attempt.replicas(position).node() != node.record.name()) continue;
      for (const Node* watcher : Neighbours(state, attempt, position, -1))
        watchers.insert(watcher->record.name());
    }
  }
  return watchers;
}

void CallUp(State& state, const std::string& node) {
  pb::SchedulerMessage message;
  message.set_roll_call(true);
  Send(state, node, std::move(message));
}

}  // namespace

void AddWatchedHosts(const State& state, const pb::Attempt& attempt, int position, pb::Start& start) {
  if (state.settings.peer_timeout == Millis(0)) return;
  for (const Node* node : Neighbours(state, attempt, position, 1)) {
    pb::LinkTarget& target = *start.add_watched();
    target.set_node(node->record.name());
    target.set_address(node->record.inventory().address());
    target.set_port(node->record.inventory().probe_port());
    target.set_timeout_ms(static_cast<uint32_t>(ProbeInterval(state).count()));
  }
}

void OnPeerReport(State& state, Node& watcher, const pb::PeerReport& report) {
  watcher.peers = report;
  watcher.peers_reported_at = state.now.monotonic;
  if (state.settings.peer_timeout == Millis(0)) return;
  for (const std::string& name : report.missed()) {
    const auto missed = state.nodes.find(name);
    if (missed == state.nodes.end() || missed->second.record.down() || state.roll_calls.Has(name)) continue;
    missed->second.silent_rounds = 0;
    state.roll_calls.Set(name, state.now.monotonic + ProbeInterval(state));
    CallUp(state, name);
  }
}

bool AdvanceRollCall(State& state, Node& node) {
  if (!node.silent_rounds || node.record.down()) return false;
  const std::string& name = node.record.name();
  const std::set<std::string> watchers = WatchersOf(state, node);
  bool is_missed = false;
  bool is_heard = false;
  for (const std::string& each : watchers) {
    const Node& watcher = state.nodes.at(each);
    if (state.now.monotonic - watcher.peers_reported_at > kRoundsPerReport * ProbeInterval(state)) continue;
    is_missed |= std::ranges::count(watcher.peers.missed(), name) != 0;
    is_heard |= std::ranges::count(watcher.peers.heard(), name) != 0;
  }
  if (!is_missed) return false;
  if (++*node.silent_rounds >= kRollCallRounds && !is_heard) return true;
  for (const std::string& watcher : watchers) CallUp(state, watcher);
  state.roll_calls.Set(name, state.now.monotonic + ProbeInterval(state));
  return false;
}

}  // namespace muster::core
