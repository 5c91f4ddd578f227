// What is done for a replica with its user's rights and the job's token: fetching its files, making its
// container and its Python environment, running its setup, and saving what it changes.
// The supervisor starts it as `muster-agent --stage`, and kills it when the replica ends.
#pragma once

namespace muster::stage {

// Returns the exit status.
int StagerMain();

}  // namespace muster::stage
