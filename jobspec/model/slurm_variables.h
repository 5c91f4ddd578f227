// Computes the SLURM_* environment variables.
#pragma once

#include "jobspec/model/runtimes.h"

namespace muster::jobspec {

inline constexpr std::string_view kSlurmClusterName = "muster";
// A variable's name, this and a number is that variable for one component of a heterogeneous job.
inline constexpr std::string_view kGroupSuffix = "_HET_GROUP_";

// The variables that are the same in every process of a job, or of the member's component of it.
Variables SlurmJobVariables(const Member& member);
// Adds the batch script's variables, which include SlurmJobVariables.
void AddScriptVariables(const Member& member, RuntimeVariables& out);
// Adds the variables of those tasks of an srun step that run on the member's replica.
void AddTaskVariables(const Member& member, const pb::Step& step, RuntimeVariables& out);

}  // namespace muster::jobspec
