// Lets the hosts of a gang confirm one another's death. The hosts form a ring, and each agent probes the next
// two. Once one of them misses a host, the scheduler calls the roll: it asks that host and its watchers for a
// sign of life. The host is dead if it stays silent for Settings::peer_timeout and no watcher hears it.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Fills in Start.watched for the replica at `position`.
void AddWatchedHosts(const State& state, const pb::Attempt& attempt, int position, pb::Start& start);
// Begins a roll call for each node that the report misses.
void OnPeerReport(State& state, Node& watcher, const pb::PeerReport& report);
// Call it when the node's entry in State::roll_calls is due. Returns whether the node is dead. Otherwise the
// roll call goes on, or is over.
bool AdvanceRollCall(State& state, Node& node);

}  // namespace muster::core
