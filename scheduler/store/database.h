// An ordered map from keys to values, which the store is kept in. The scheduler uses RocksDB, and the
// simulator a map in memory. Any thread may read, and make a backup, while one thread writes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "proto/store.pb.h"

namespace muster::store {

struct BackupInfo {
  uint32_t number;
  uint64_t bytes;
};

// The keys from `begin` up to, but without, `end`.
struct KeyRange {
  std::string begin;
  std::string end;
  bool backwards = false;
};

class Database {
 public:
  // Returns whether the scan should continue.
  using Visit = std::function<bool(std::string_view key, std::string_view value)>;
  // Visits the entries as they were when MakeScan was called. May be called later, and on any thread.
  using Scan = std::function<Status(const Visit&)>;

  virtual ~Database() = default;

  // kNotFound if the key is missing.
  [[nodiscard]] virtual Result<std::string> Get(const std::string& key) const = 0;
  [[nodiscard]] virtual Scan MakeScan(KeyRange range) const = 0;
  // Applies all of the commit's writes or none, and has them on disk when it returns. After an error the
  // outcome is unknown.
  virtual Status Write(pb::Commit commit) = 0;
  // Adds a backup to those in `dir`. ListBackups returns `label` with it. Make one backup at a time.
  [[nodiscard]] virtual Result<BackupInfo> Backup(const std::string& dir, const std::string& label) const = 0;
  // Reads all of the database's files, and fails if a checksum is wrong.
  [[nodiscard]] virtual Status Verify() const = 0;
  // Rids the database's files of the values that have been deleted or overwritten.
  [[nodiscard]] virtual Status Purge() const = 0;
};

inline Error NoSuchKey() { return {ErrorCode::kNotFound, "the store has no such record"}; }

}  // namespace muster::store
