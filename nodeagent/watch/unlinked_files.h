// Finds the files that take up a disk although no directory lists them, as Python's TemporaryFile makes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

#include "common/os/files.h"

namespace muster::agent {

// For each of the `supervisors`, the deleted files on `device` that its descendants hold open. It reads all
// of /proc.
std::map<pid_t, TreeUsage> MeasureUnlinkedFiles(const std::vector<pid_t>& supervisors, dev_t device,
                                                time_t recent_since);

}  // namespace muster::agent
