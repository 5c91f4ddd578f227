#pragma once

#include <string>

#include "proto/api.pb.h"

namespace muster::slurm {

// A node in Slurm's words.

// "idle", "mixed", "allocated", "draining", "drained" or "down", with a * if it does not answer.
std::string NodeState(const pb::Node& node);
// "gpu:8", or "(null)".
std::string NodeGres(const pb::Node& node, bool only_used = false);
std::string NodeFeatures(const pb::Node& node);

}  // namespace muster::slurm
