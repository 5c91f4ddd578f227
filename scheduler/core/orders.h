// Decides which order a replica needs next, and sends it to the replica's node.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

using jobspec::CountPorts;
using jobspec::IdOf;

// Shorter for a job that is preempted, if the rules say so.
uint32_t GraceSeconds(const State& state, const pb::JobRecord& job);

// Sends whatever takes the replica from its last reported state to the one that its attempt needs.
// Doing so again is harmless.
void SendNextOrder(State& state, const pb::JobRecord& job, int position);
void SendNextOrders(State& state, const pb::JobRecord& job);
// The same for the steps after step 0.
void SendStepOrders(State& state, const pb::JobRecord& job, int position);
// One of Attempt.signals.
void DeliverSignal(State& state, const pb::JobRecord& job, int position, int index);

// Absent if there is nothing to try.
std::optional<pb::LinkTarget> LinkTargetOf(const State& state, const std::string& from,
                                           const std::string& to);

}  // namespace muster::core
