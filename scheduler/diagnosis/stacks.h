// Compares the stack dumps of a stalled gang, to find the rank or node that holds up the others.
#pragma once

#include <vector>

#include "proto/health.pb.h"
#include "scheduler/diagnosis/gpu_waits.h"

namespace muster::diagnosis {

// Groups equal stacks, and finds the stack that differs from the rest and the node that is cut off, if any.
pb::Stacks GroupStacks(std::vector<pb::Stack> stacks, const std::vector<pb::BrokenLink>& broken_links,
                       const GpuWaits& gpu_waits);
// Sets the rank and node of `stall`, and adds to its message, as far as `stacks` point to a cause.
void Explain(const pb::Stacks& stacks, pb::Finding& stall);

}  // namespace muster::diagnosis
