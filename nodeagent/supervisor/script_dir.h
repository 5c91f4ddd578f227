// Rescues the files that a job writes beside the node's copy of its script. That directory is deleted with
// the replica, but a script that builds its paths from `__file__` or `$0` saves its results there.
#pragma once

#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

bool HasFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const JobUser& job_user);
// Copies the files beside the script to the job's outputs, with the user's rights. Returns a sentence for the
// job's log.
std::string KeepFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const JobUser& job_user);

}  // namespace muster::supervisor
