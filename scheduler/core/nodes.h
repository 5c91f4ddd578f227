// The nodes' life cycle: connecting, heartbeats, draining, going down and removal.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// An error says why the agent's connection is refused.
Status Handle(State& state, const FromAgent& input);
Status Handle(State& state, const AgentLeft& input);
Status Handle(State& state, const Drain& input);
Status Handle(State& state, const ResumeNode& input);
Status Handle(State& state, const LabelNode& input);
Status Handle(State& state, const RemoveNode& input);
Status Handle(State& state, const NodeFiles& input);

// Called when the node has been silent for too long. Declares it down, unless most nodes are silent too, in
// which case they all get more time, once.
void OnSilence(State& state, Node& node);
// Gives up the node's replicas. `remark` follows "silent for 2s" in messages.
void DeclareDown(State& state, Node& node, Millis silence, std::string_view remark = "");
// Adds a node that was loaded from the store. Its timeout counts from now.
void LoadFromSnapshot(State& state, pb::NodeRecord record);

}  // namespace muster::core
