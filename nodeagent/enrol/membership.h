// The agent's part of `muster node join` and `muster node leave`. Both functions print "NAME CLUSTER": the
// node's name and the cluster's id, which are empty if the host has not joined.
#pragma once

#include "nodeagent/config/config.h"

namespace muster::agent {

// Joins with the token on stdin, if there is one. Appends " new" to its output if the node got a new
// certificate. Safe while an agent runs.
Status JoinAndExit(const Config& config);
// Deletes the node's identity, replica directories and default cache, but not jobs' unsent files. Fails while
// an agent or a job runs. With `only_tell`, only prints.
Status Leave(const Config& config, bool only_tell);

}  // namespace muster::agent
