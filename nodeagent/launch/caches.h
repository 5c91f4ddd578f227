// Deletes users' files and cache entries on a node. Both functions block, and follow no link that a user
// made.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::agent {

// Deletes `path` recursively, including files that a container made under the user's subordinate ids.
Status RemoveUserTree(const std::string& path);
// Shrinks each user's cache (see nodeagent/contract/cache_entry.h) to `limit_bytes`. Entries in use are not
// deleted, so a cache may stay over the limit.
Status TrimCaches(const std::string& cache_dir, uint64_t limit_bytes);

}  // namespace muster::agent
