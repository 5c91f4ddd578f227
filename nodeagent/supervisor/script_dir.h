// The directory with the copy of a job's script. It goes with the replica, but a script that builds its paths
// from `__file__` or `$0` saves its results there.
#pragma once

#include "nodeagent/supervisor/tenant.h"

namespace muster::supervisor {

bool HasFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const Tenant& tenant);
// Copies those files to the job's outputs, with the user's rights. Returns a sentence for the job's log.
std::string KeepFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const Tenant& tenant);

}  // namespace muster::supervisor
