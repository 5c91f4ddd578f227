// Creates and ends the allocation of salloc, or of an srun that runs outside any job.
#pragma once

#include "apiclient/client.h"
#include "client/term/signals.h"
#include "jobspec/formats/submission.h"

namespace muster::slurm {

// Prints its warnings too.
Result<jobspec::Submission> ReadAllocation(const jobspec::SlurmOptions& options,
                                           const std::string& default_name);
// Submits the allocation and waits until it runs. A signal during the wait cancels it.
Result<pb::Job> Allocate(client::Client& client, const jobspec::SlurmOptions& options,
                         const std::string& default_name, cli::Signals& signals);
// Ends the allocation with `exit_code`. Returns once the job has ended, so that the next command finds its
// resources free.
Status Release(client::Client& client, const pb::Job& job, int exit_code);

}  // namespace muster::slurm
