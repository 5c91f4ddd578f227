// Groups a gang's stacks, and finds the one that stands apart.
#pragma once

#include <vector>

#include "proto/health.pb.h"

namespace muster::diagnosis {

pb::Stacks GroupStacks(std::vector<pb::Stack> stacks, const std::vector<pb::BrokenLink>& broken_links);
// Sets the rank and node, and adds to the message, as far as the stacks tell.
void Explain(const pb::Stacks& stacks, pb::Finding& stall);

}  // namespace muster::diagnosis
