// Where a process's main thread is. These may block.
#pragma once

#include <sys/types.h>

#include "proto/health.pb.h"

namespace muster::agent {

// Python's frames if `py_spy` is the path of that program and it can read them, else what the kernel tells.
pb::Stack TakeStack(pid_t pid, const std::string& py_spy);
// For another thread, as a rank does in a collective.
bool IsWaiting(pid_t pid);

}  // namespace muster::agent
