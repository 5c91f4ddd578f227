// Replicas that no attempt waits for, but that may be alive. Their nodes' records hold their resources.
#pragma once

#include <functional>

#include "scheduler/core/state.h"

namespace muster::core {

// Hands a replica of the job's live attempt, with its placement, over to its node.
void LeaveBehind(State& state, pb::JobRecord& job, int position, pb::Leftover::Kind kind);
// A report on a replica that no live attempt owns.
void OnUnwanted(State& state, Node& node, const pb::ReplicaReport& report);
void DropLeftovers(State& state, Node& node, const std::function<bool(const pb::Leftover&)>& is_gone);
// The node has had its time to kill them, and gets work again beside them.
void AbandonStaleLeftovers(State& state, Node& node);
void StopKeptLeftovers(State& state, Node& node);

// Where a leftover lies that a new attempt of this job must not overlap.
std::optional<std::string> NodeThatMayStillRun(const State& state, const pb::JobRecord& job);

}  // namespace muster::core
