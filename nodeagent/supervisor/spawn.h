// Getting a replica ready, and starting its processes.
#pragma once

#include "common/process.h"
#include "nodeagent/supervisor/replica_dir.h"

namespace muster::supervisor {

// What a shell would exit with after this error.
int LaunchExitCode(const Error& error);
std::string WorkDir(const pb::SupervisorPlan& plan);

// Does all that can fail before the gang starts.
Status Prepare(const ReplicaDir& dir, const pb::SupervisorPlan& plan);
// The process leads a session of its own, writes to `output_fd`, and dies if the supervisor does.
Result<pid_t> Spawn(const pb::SupervisorPlan& plan, const pb::Start& start, const pb::ProcessLaunch& launch,
                    int output_fd);

}  // namespace muster::supervisor
