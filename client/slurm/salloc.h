#pragma once

#include "apiclient/client.h"
#include "client/term/signals.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::slurm {

// Makes the job of salloc, or of an srun outside one, and waits for its start. A signal cancels it.
Result<pb::Job> Allocate(client::Client& client, const jobspec::SlurmOptions& options,
                         const std::string& default_name, cli::Signals& signals);
// Returns once the job has ended, so that what follows finds its resources free.
Status Release(client::Client& client, const pb::Job& job, int exit_code);

}  // namespace muster::slurm
