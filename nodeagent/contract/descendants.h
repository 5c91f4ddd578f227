#pragma once

#include <sys/types.h>

#include <set>
#include <string>

namespace muster::supervisor {

// Signals every process below this one, except those in `spared_groups`. One that forks meanwhile may
// leave a child out. Here and next, the child `spared`, if not 0, does not count, nor does what is below it.
void SignalDescendants(int signal, const std::set<pid_t>& spared_groups, pid_t spared);
bool HasDescendants(pid_t spared);
bool DescendsFrom(pid_t pid, pid_t ancestor);

// For when the supervisor is dead: kills every process that has `assignment` (NAME=VALUE) in its
// environment, with its session and its descendants, and all of `sessions`. False if there was none.
bool KillMarked(const std::string& assignment, std::set<pid_t> sessions);

}  // namespace muster::supervisor
