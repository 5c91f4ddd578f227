// The agent's part of `muster node join` and `muster node leave`. Both functions print "NAME CLUSTER": the
// node's name and the cluster's id, which are empty if the host has not joined.
#pragma once

#include "nodeagent/config/config.h"

namespace muster::agent {

// Joins with the token on stdin, if there is one. Appends " new" to its output if the node got a new
// certificate. Safe while an agent runs.
Status JoinFromStdin(const Config& config);
// Deletes the node's identity, replica directories and default cache, but not jobs' unsent files. Fails while
// an agent or a job runs. With `dry_run`, only prints.
Status Leave(const Config& config, bool dry_run);

}  // namespace muster::agent
