// Protects entries of a user's cache from eviction. An entry is the directory CACHE_DIR/USER/ENTRY/ on a
// node. Whoever uses an entry holds a shared lock on that directory, and the agent deletes only entries that
// it can lock exclusively, the least recently used first.
#pragma once

#include <set>

#include "common/os/files.h"

namespace muster::supervisor {

// The entry that jobs know as MUSTER_CACHE_DIR.
inline constexpr const char* kDataEntry = "data";
// A data set's entry is named by this, its DataSource.id and perhaps a version. It has kBuiltMark once it is
// whole.
inline constexpr std::string_view kSetPrefix = "set-";
inline constexpr const char* kBuiltMark = "/built";

// The ids of the data sets in all users' caches: at most 200 of each user.
std::set<std::string> CachedDataSets(const std::string& cache_dir);

// Creates the entry at `path` if it is missing, and locks it. The entry is not evicted while the returned
// descriptor is open.
Result<Fd> HoldCacheEntry(const std::string& path);

}  // namespace muster::supervisor
