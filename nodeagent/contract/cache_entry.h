// A user's cache on a node is CACHE_DIR/USER/ENTRY/. Whoever uses an entry holds a shared lock on its
// directory, and the agent deletes only those that it can lock alone, the least recently used first.
#pragma once

#include "common/os/files.h"

namespace muster::supervisor {

// The entry that jobs know as MUSTER_CACHE_DIR.
inline constexpr const char* kDataEntry = "data";

// Makes it if need be. It stays for as long as the result is open.
Result<Fd> HoldCacheEntry(const std::string& path);

}  // namespace muster::supervisor
