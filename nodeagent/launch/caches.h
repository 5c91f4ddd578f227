// Deleting what users have on a node. These block, and follow no link that a user made.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::agent {

// Also the files that a container made under the user's subordinate ids.
Status RemoveUserTree(const std::string& path);
// Brings each user's cache, as nodeagent/contract/cache_entry.h describes it, down to the limit, as far as
// it is not in use.
Status TrimCaches(const std::string& cache_dir, uint64_t limit_bytes);

}  // namespace muster::agent
