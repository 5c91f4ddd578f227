// Turns the records of one batch into writes of keys, with the indexes that go with them.
#pragma once

#include <span>

#include "scheduler/store/database.h"

namespace muster::store {

// Whatever depends on the store's present contents is read from `db` here, so the resulting writes have the
// same effect on a follower. The commit has no index yet; CommitLog::Append gives it one.
Result<pb::Commit> ToCommit(const Database& db, std::span<const pb::Record> records);

}  // namespace muster::store
