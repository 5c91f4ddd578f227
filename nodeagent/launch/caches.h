// Deletes users' files and cache entries on a node. These functions block, and follow no link that a user
// made.
#pragma once

#include <map>
#include <string>

#include "common/base/result.h"

namespace muster::agent {

// Shrinks each user's cache (see nodeagent/contract/cache_entry.h) to `limit_bytes`. Entries in use are not
// deleted, so a cache may stay over the limit.
Status TrimCaches(const std::string& cache_dir, uint64_t limit_bytes);
// Deletes about `wanted_bytes` of entries that are not in use, each from the cache that is largest by then.
// Returns how much went from each user's cache.
Result<std::map<std::string, uint64_t>> EvictFromCaches(const std::string& cache_dir, uint64_t wanted_bytes);

}  // namespace muster::agent
