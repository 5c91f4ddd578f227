// Chooses GPUs within one node by how closely they are connected.
#pragma once

#include <vector>

#include "scheduler/policy/supply.h"

namespace muster::policy {

using Gpus = std::vector<const Host::Gpu*>;

// Returns `count` of the `candidates` that are close to one another, in the host's order. Among equally close
// sets it takes the one farthest from the other candidates, which leaves close groups whole.
Gpus ChooseClose(const Host& host, const Gpus& candidates, size_t count);

}  // namespace muster::policy
