// Translates the options of sbatch, salloc and srun into a job's Draft.
#pragma once

#include "jobspec/formats/draft.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

// Adds `options` to `draft`. Settings that the draft already has, as from #MUSTER lines, override them.
Status AddSlurmOptions(const SlurmOptions& options, const Submitter& submitter, Draft& draft);

}  // namespace muster::jobspec
