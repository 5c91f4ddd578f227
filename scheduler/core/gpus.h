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

}  // namespace muster::core
