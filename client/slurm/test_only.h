// The --test-only of sbatch and srun.
#pragma once

#include "jobspec/formats/submission.h"

namespace muster::slurm {

// Asks the cluster whether it would take the job, and when that would start. Without a cluster, it says only
// what the job asks for. Returns the exit status.
Result<int> TestOnly(const jobspec::Submission& submission);

}  // namespace muster::slurm
