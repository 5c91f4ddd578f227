// Finds and signals a replica's processes through /proc, which works without cgroups.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>

#include "nodeagent/contract/processes.h"

namespace muster::supervisor {

// Does nothing if the pid has gone to another process since.
void SignalProcess(const ProcessFacts& process, int signal);
// The descendants of this process, except the children `spared` and their descendants. Parents come
// before their children.
std::vector<ProcessFacts> OwnDescendants(const std::set<pid_t>& spared);
// Signals every descendant of this process, except those in the process groups `spared_groups`, and except
// the children `spared` and their descendants. A child that is forked during the call may be missed.
void SignalDescendants(int signal, const std::set<pid_t>& spared_groups, const std::set<pid_t>& spared);
// Whether this process has descendants other than the children `spared` and their descendants.
bool HasDescendants(const std::set<pid_t>& spared);
bool DescendsFrom(pid_t pid, pid_t ancestor);

// Kills processes without relying on their parent, which may be dead: every process that has `assignment`
// (NAME=VALUE) in its environment, with its session and its descendants, and all members of `sessions`.
// Returns false if there was no such process.
bool KillMarked(const std::string& assignment, std::set<pid_t> sessions);

}  // namespace muster::supervisor
