// Decides which order a replica needs next, and sends it to the replica's node.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

using jobspec::CountPorts;
using jobspec::IdOf;

// The job's grace period for stopping. Rules::max_preemption_grace caps it while the job is preempted.
uint32_t GraceSeconds(const State& state, const pb::JobRecord& job);

// Sends the order, if any, that takes the replica from its last reported state to the state that its attempt
// needs. Sending an order again is harmless.
void SendNextOrder(State& state, const pb::JobRecord& job, int position);
void SendNextOrders(State& state, const pb::JobRecord& job);
// Each order to start names all of the gang's hosts, so those of a large gang go out a batch's worth at a
// time. SendStarts sends the first, and SendSomeStarts the next.
void SendStarts(State& state, const pb::JobRecord& job);
void SendSomeStarts(State& state);
// Tells the replica's node which steps after step 0 it should be running. Repeating this is harmless.
void SendStepOrders(State& state, const pb::JobRecord& job, int position);
// Tells the replica of the job's time limit, if that has changed since the start.
void SendTimeLimit(State& state, const pb::JobRecord& job, int position);
// Sends the signal Attempt.signals[index] to the replica at `position`.
void DeliverSignal(State& state, const pb::JobRecord& job, int position, int index);

// Has the spare's node prepare a replica like the running one at `position`, or fetch its newer saves.
void SendSpareOrder(State& state, const pb::JobRecord& job, int position, const pb::Placement& spare);
// Has the node clear away the job's parked replicas and its spare.
void SendUnpark(State& state, uint64_t job, const std::string& node);

// What node `from` must probe to check its link to node `to`. Absent if link checks are off, a node is
// unknown, `to` has no probe port, or both have the same address.
std::optional<pb::LinkTarget> LinkTargetOf(const State& state, const std::string& from,
                                           const std::string& to);

}  // namespace muster::core
