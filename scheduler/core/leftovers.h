// Leftovers: replicas that no attempt waits for any more, but that may still be running. A leftover is kept
// in its node's record, and its resources stay taken. A STALE leftover is to be killed, an ABANDONED one did
// not die in time, and a KEPT one is unknown to a restored store and is left running.
#pragma once

#include <functional>

#include "scheduler/core/state.h"

namespace muster::core {

// Turns the replica at `position` of the job's live attempt into a leftover, which takes over its placement.
void LeaveBehind(State& state, pb::JobRecord& job, int position, pb::Leftover::Kind kind);
// Handles a report on a replica that no live attempt owns: kills the replica unless it is KEPT or, if it has
// ended, tells its node to forget it.
void OnUnwanted(State& state, Node& node, const pb::ReplicaReport& report);
void DropLeftovers(State& state, Node& node, const std::function<bool(const pb::Leftover&)>& is_gone);
// Marks the node's STALE leftovers as ABANDONED once the time to kill them is up, so that the node gets work
// again.
void AbandonStaleLeftovers(State& state, Node& node);
// Kills the node's KEPT leftovers.
void StopKeptLeftovers(State& state, Node& node);

std::set<std::string> NodesWithLeftovers(const State& state, uint64_t job);
// A node with a leftover of this job that must be gone before a new attempt starts, if there is such a node.
std::optional<std::string> NodeThatMayStillRun(const State& state, const pb::JobRecord& job);

}  // namespace muster::core
