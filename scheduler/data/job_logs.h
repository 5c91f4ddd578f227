// Where a job's log files are, and how long its record says that they are.
#pragma once

#include "proto/store.pb.h"

namespace muster::scheduler {

std::string LogPath(const std::string& log_dir, uint64_t job, const pb::Attempt& attempt, uint32_t rank,
                    uint32_t step = 0);

// The length of the log of `rank`, if the attempt has ended and all its output was stored. Otherwise 0.
uint64_t StoredLogSize(const pb::Attempt& attempt, uint32_t rank);
// The same for a process of any step.
uint64_t StoredLogSize(const pb::Attempt& attempt, const pb::Process& process);

}  // namespace muster::scheduler
