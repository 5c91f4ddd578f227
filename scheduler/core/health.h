// Each node's record of faults. A node with a recent fault is used last, and a node that keeps failing is
// drained.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

// Whether the node has a fault within Settings::suspect_for that was not cleared, or fails its health check.
bool IsSuspect(const State& state, const Node& node);
// Whether the job's newest attempt failed through the fault of `node`.
bool IsBlamed(const pb::JobRecord& job, const std::string& node);
// Records a fault for the node, if any, that caused the job's attempt to fail just now. `previous` is the
// job's failure before this one.
void BlameNode(State& state, pb::JobRecord& job, const pb::Failure& previous);
// Takes the result of the node's health check, changed or not, and drains or resumes the node accordingly. An
// empty `failure` means that the check passed.
void OnCheck(State& state, Node& node, const std::string& failure);
// Drains the node for the `failure` of its prolog or epilog. Does nothing if that is empty.
void OnScriptFailure(State& state, Node& node, const std::string& failure);

// Stops the node's faults so far from counting against it. They stay in its record.
void ClearFaults(State& state, Node& node);

}  // namespace muster::core
