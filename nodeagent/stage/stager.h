// The stager: the process that works for a replica with its user's rights and the job's token. It fetches the
// replica's files, makes its container and its Python environment, runs its setup, and saves the files that
// it changes. The supervisor starts the stager as `muster-agent --stage`, and kills it when the replica ends.
#pragma once

namespace muster::stage {

// Returns the exit status.
int StagerMain();

}  // namespace muster::stage
