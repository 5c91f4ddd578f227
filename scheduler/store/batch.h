// Turns the records of one batch into writes of keys, with the indexes that go with them.
#pragma once

#include <span>

#include "scheduler/store/database.h"

namespace muster::store {

// The writes are finished: whatever depends on the store's present contents has been read from `db`, so that
// they have the same effect on a follower. The commit has no index yet.
Result<pb::Commit> ToCommit(const Database& db, std::span<const pb::Record> records);

}  // namespace muster::store
