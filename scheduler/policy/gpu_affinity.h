#pragma once

#include <vector>

#include "scheduler/policy/supply.h"

namespace muster::policy {

using Gpus = std::vector<const Host::Gpu*>;

// `count` of the host's `candidates` that are close to one another, in the host's order. Among equals it
// takes those that are farthest from the rest, which leaves close groups whole.
Gpus ChooseClose(const Host& host, const Gpus& candidates, size_t count);

}  // namespace muster::policy
