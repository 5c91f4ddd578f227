// Turns a Slurm job's request (tasks, CPUs, GPUs and memory) into a number of nodes, and into roles.
#pragma once

#include <cstdint>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

// Checks limits and contradictions. The functions below need a spec that has passed this check.
Status CheckSlurmSpec(const pb::SlurmSpec& slurm);

// The numbers of nodes on which the job could run, both ends included.
struct NodeRange {
  uint32_t fewest;
  uint32_t most;
};
NodeRange NodesFor(const pb::SlurmSpec& slurm);

// Spreads the job over `nodes` nodes. Replaces the roles with copies of the first role: one copy for each run
// of consecutive nodes that get the same numbers of tasks and GPUs.
void ShapeSlurmJob(pb::JobSpec& spec, uint32_t nodes);

// The name of a Slurm job's role with this index.
std::string SlurmRoleName(int index);

// Turns the job's shards, if it has any, into a part of a GPU or into whole GPUs. Call it before
// ShapeSlurmJob.
void ApplyShards(pb::JobSpec& spec, uint32_t shards_per_gpu);

}  // namespace muster::jobspec
