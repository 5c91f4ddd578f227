// Finds when a directory's entries last changed, without hanging on a dead file server.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "nodeagent/supervisor/job_user.h"

namespace muster::supervisor {

// The newest mtime among the entries of `dir`, in microseconds since 1970. Nullopt if `dir` has no entries,
// or cannot be read within a second. Looks with the user's rights, as a file server may give root none.
std::optional<int64_t> LastChange(const std::string& dir, const JobUser& job_user);

}  // namespace muster::supervisor
