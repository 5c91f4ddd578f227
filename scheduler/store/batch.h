#pragma once

#include <span>

#include "common/result.h"
#include "proto/store.pb.h"
#include "scheduler/store/keys.h"

namespace muster::store {

// Turns records into keys, in one synced write.
Status WriteRecords(rocksdb::DB& db, std::span<const pb::Record> records);

}  // namespace muster::store
