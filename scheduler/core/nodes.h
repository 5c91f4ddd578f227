// Nodes coming, going and falling silent.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// An error says why the agent is not accepted.
Status Handle(State& state, const FromAgent& input);
Status Handle(State& state, const AgentLeft& input);
Status Handle(State& state, const Drain& input);
Status Handle(State& state, const ResumeNode& input);
Status Handle(State& state, const LabelNode& input);
Status Handle(State& state, const RemoveNode& input);

void OnSilence(State& state, Node& node);
// Takes up a node from the store. Its silence counts from now.
void LoadFromSnapshot(State& state, pb::NodeRecord record);

}  // namespace muster::core
