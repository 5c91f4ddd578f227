#pragma once

#include <sys/types.h>

#include <set>

namespace muster::supervisor {

// Signals every process below this one, except those in `spared_groups`. One that forks meanwhile may
// leave a child out.
void SignalDescendants(int signal, const std::set<pid_t>& spared_groups);

}  // namespace muster::supervisor
