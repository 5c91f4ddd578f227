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
// "cpu=64,mem=512000M,gres/gpu=8": all that the node has or, with `only_used`, what its jobs hold.
std::string NodeTres(const pb::Node& node, bool only_used);
// As in JSON: "IDLE", "MIXED", "ALLOCATED" or "DOWN", and then perhaps "DRAIN" and "NOT_RESPONDING".
std::vector<std::string> NodeStateFlags(const pb::Node& node);
// The node's labels, separated by commas, or "(null)".
std::string NodeFeatures(const pb::Node& node);

struct NodeTally {
  uint64_t allocated = 0;
  uint64_t idle = 0;
  // Free, but out of service.
  uint64_t other = 0;
  uint64_t total = 0;
};
// Counts the nodes themselves, or their CPUs.
NodeTally TallyOf(const std::vector<const pb::Node*>& nodes, bool of_cpus);

}  // namespace muster::slurm
