// Takes single GPUs out of service, after a fault or on request, and puts them back.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// Stores an agent's GPU readings. A new fault takes its GPU out of service and fails the attempt that uses
// it.
void OnReadings(State& state, Node& node, const google::protobuf::RepeatedPtrField<pb::GpuReading>& readings);
Status DrainGpus(State& state, Node& node, const Drain& input);
// Puts GPUs, named by index or UUID, back in service. Empty `names` means all of the node's GPUs.
Status ResumeGpus(State& state, Node& node, const std::vector<std::string>& names);

// Tells the node's agent which of its GPUs are out of service, unless it knows that already.
void TellOfGpusOut(State& state, Node& node);

}  // namespace muster::core
