// The directory with the copy of a job's script. It goes with the replica, but a script that builds its paths
// from `__file__` or `$0` saves its results there.
#pragma once

#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

bool HasFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const JobUser& job_user);
// Copies those files to the job's outputs, with the user's rights. Returns a sentence for the job's log.
std::string KeepFilesBesideScript(const ReplicaDir& dir, const pb::Prepare& prepare, const JobUser& job_user);

}  // namespace muster::supervisor
