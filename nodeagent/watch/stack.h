// Finds out what a process's main thread is doing. The call may block.
#pragma once

#include <sys/types.h>

#include "proto/health.pb.h"

namespace muster::agent {

// Returns the Python frames, if `py_spy` is the path of py-spy and it can read them. Otherwise returns the
// state and wait channel that the kernel reports.
pb::Stack TakeStack(pid_t pid, const std::string& py_spy);

}  // namespace muster::agent
