#pragma once

#include "jobspec/formats/draft.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

// From Slurm's options to a job.

// Its settings go before those that the draft has, which so win.
Status AddSlurmOptions(const SlurmOptions& options, const Submitter& submitter, Draft& draft);

}  // namespace muster::jobspec
