// Nodes' records of faults: a suspect is used last, and one that keeps failing is drained.
#pragma once

#include "scheduler/core/state.h"

namespace muster::core {

bool IsSuspect(const State& state, const Node& node);
// Whether the job's newest attempt failed through that node's fault.
bool IsBlamed(const pb::JobRecord& job, const std::string& node);
// For a job whose attempt has just failed.
void BlameNode(State& state, pb::JobRecord& job, const pb::Failure& previous);
// The result of its health check, new or not. Empty: it has passed.
void OnCheck(State& state, Node& node, const std::string& failure);
void ClearFaults(State& state, Node& node);

}  // namespace muster::core
