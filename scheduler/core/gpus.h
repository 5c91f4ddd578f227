// Single GPUs going out of service, and coming back.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

// A new fault takes its GPU out, and ends the attempt that has it.
void OnReadings(State& state, Node& node, const google::protobuf::RepeatedPtrField<pb::GpuReading>& readings);
Status DrainGpus(State& state, Node& node, const Drain& input);
// With no `names`, all.
Status ResumeGpus(State& state, Node& node, const std::vector<std::string>& names);

}  // namespace muster::core
