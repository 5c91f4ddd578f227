// What a node says of its replicas, set against what should be there.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

void OnReport(State& state, Node& node, const pb::ReplicaReport& report);
// `hello` lists all that the node has.
void Reconcile(State& state, Node& node, const pb::Hello& hello);
void LoseReplicas(State& state, const Node& node, const std::string& why);

}  // namespace muster::core
