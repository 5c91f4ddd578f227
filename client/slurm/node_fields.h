// Formats a node's fields as Slurm's commands show them.
#pragma once

#include <string>

#include "proto/api.pb.h"

namespace muster::slurm {

// "idle", "mixed", "allocated", "draining", "drained" or "down", with a * if the node does not answer.
std::string NodeState(const pb::Node& node);
// "gpu:8", "gpu:8,shard:64" where they are shared, or "(null)" for a node without GPUs. `only_used` counts
// only the GPUs that are not free.
std::string NodeGres(const pb::Node& node, bool only_used = false);
// The node's labels, separated by commas, or "(null)".
std::string NodeFeatures(const pb::Node& node);

}  // namespace muster::slurm
