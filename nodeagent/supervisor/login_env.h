// Gets the variables that a login on this node has, for sbatch's --get-user-env.
#pragma once

#include "common/os/process.h"
#include "proto/supervisor.pb.h"

namespace muster::supervisor {

// Runs the user's login shell, and adds the variables that `environment` lacks. A PATH that the job was not
// given becomes the login's. Call it in the job's process, before its exec. If the user cannot log in, it
// says so on `warnings` and adds nothing.
Status AddLoginEnvironment(const pb::SupervisorPlan& plan, int warnings, Environment& environment);

}  // namespace muster::supervisor
