// The store's database in RocksDB. No other file includes RocksDB's headers.
#pragma once

#include "scheduler/store/database.h"

namespace muster::store {

// Makes an empty database if `dir` has none.
Result<std::unique_ptr<Database>> OpenRocksDb(const std::string& dir);
// Copies the newest backup in `backup_dir` to `dir`, where no database may be open.
Status UnpackBackup(const std::string& backup_dir, const std::string& dir);

}  // namespace muster::store
