// The agent's part of `muster node join` and `muster node leave`. Each prints "NAME CLUSTER", with the node's
// name and the cluster's id, or with both empty if the host is no member.
#pragma once

#include "nodeagent/config/config.h"

namespace muster::agent {

// Reads the token, if there is one, from stdin. An agent may be running. It prints " new" too, if so.
Status JoinAndExit(const Config& config);
// Deletes all that the node has but jobs' kept outputs. It refuses while an agent or a job runs.
Status Leave(const Config& config, bool only_tell);

}  // namespace muster::agent
