// Runs the site's prolog before a replica is prepared, and its epilog once the replica's processes are gone.
// Both block, and run as the agent's user, outside the job's cgroups and namespaces.
#pragma once

#include <string>

#include "proto/supervisor.pb.h"

namespace muster::supervisor {

// Each returns a sentence on its failure, or else an empty string.
std::string RunProlog(const pb::SupervisorPlan& plan);
std::string RunEpilog(const pb::SupervisorPlan& plan, const pb::ReplicaStatus& status);

}  // namespace muster::supervisor
