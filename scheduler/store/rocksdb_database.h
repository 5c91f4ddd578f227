// The store's database in RocksDB. No other file includes RocksDB's headers.
#pragma once

#include "scheduler/store/database.h"

namespace muster::store {

enum class OpenMode {
  // Makes an empty database if the directory has none.
  kReadWrite,
  // Changes no file.
  kReadOnly,
  // Drops the write-ahead log from its first damage on.
  kDropDamagedLog,
};

Result<std::unique_ptr<Database>> OpenRocksDb(const std::string& dir, OpenMode mode = OpenMode::kReadWrite);

struct StoredBackup {
  uint32_t number;
  // A file of it is missing or unreadable. The other fields are then unknown.
  bool is_damaged = false;
  std::string label = {};
  int64_t made_micros = 0;
  uint64_t bytes = 0;
};

// Oldest first. Empty if `backup_dir` has none.
Result<std::vector<StoredBackup>> ListBackups(const std::string& backup_dir);
Status DeleteBackup(const std::string& backup_dir, uint32_t number);
// Copies a backup to `dir`, where no database may be open.
Status UnpackBackup(const std::string& backup_dir, uint32_t number, const std::string& dir);

}  // namespace muster::store
