#pragma once

#include "jobspec/model/runtimes.h"

namespace muster::jobspec {

// The SLURM_* variables.

// Those that hold throughout a job.
Variables SlurmJobVariables(const Member& member);
void AddScriptVariables(const Member& member, RuntimeVariables& out);
// For the part of an srun step that is on the member's replica.
void AddTaskVariables(const Member& member, const pb::Step& step, RuntimeVariables& out);

}  // namespace muster::jobspec
