#pragma once

#include <cstdint>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

// From a Slurm job's tasks to roles.

Status CheckSlurmSpec(const pb::SlurmSpec& slurm);

// How many nodes would do, both included. The rest needs a spec that has passed the check.
struct NodeRange {
  uint32_t fewest;
  uint32_t most;
};
NodeRange NodesFor(const pb::SlurmSpec& slurm);

// Replaces the roles with copies of the first: one for each run of nodes that need the same.
void ShapeSlurmJob(pb::JobSpec& spec, uint32_t nodes);

}  // namespace muster::jobspec
