// Applies what nodes report about their replicas, and compares that with what should be running.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

void OnReport(State& state, Node& node, const pb::ReplicaReport& report);
// After an agent connects: applies its reports, deals with the replicas that are missing from `hello`, which
// lists all that the node has, and sends the pending orders again.
void Reconcile(State& state, Node& node, const pb::Hello& hello);
// Gives up on the node's unfinished replicas, for the reason `why`, and turns them into leftovers.
void LoseReplicas(State& state, const Node& node, const std::string& why, Millis silence = {});

}  // namespace muster::core
