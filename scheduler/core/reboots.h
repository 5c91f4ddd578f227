// Rolling reboots. Each node in turn is drained, runs a command, reboots, passes its health check, and is
// resumed. A node that fails stays drained, and the nodes that wait for their turn are left alone.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

Status Handle(State& state, const RebootNodes& input);

// Takes every reboot as far as it can go now.
void AdvanceReboots(State& state);
// Call these two when the node's agent has said Hello, and when it has answered a RebootOrder.
void RepeatRebootOrder(State& state, const Node& node);
void OnRebootResult(State& state, Node& node, const pb::RebootResult& result);
// Takes the node out of its reboot, if it is in one, and leaves it drained if it is. Fails if the node's
// agent has the order already.
Status CancelReboot(State& state, Node& node, const std::string& why);

bool IsInReboot(const pb::NodeRecord& node);
// Whether the node is expected to fall silent.
bool IsGoingDown(const pb::NodeRecord& node);

}  // namespace muster::core
