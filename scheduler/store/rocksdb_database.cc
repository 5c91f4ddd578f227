#include "scheduler/store/rocksdb_database.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/sst_partitioner.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/backup_engine.h>
#include <rocksdb/write_batch.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/logging/logging.h"
#include "common/os/files.h"

namespace muster::store {
namespace {

Status Check(const rocksdb::Status& status) {
  if (status.ok()) return {};
  if (status.IsNotFound()) return NoSuchKey();
  if (status.IsNoSpace()) {
    return Error{ErrorCode::kFailed, "the disk is full: " + status.ToString(),
                 "free some space, and try again"};
  }
  if (status.IsCorruption()) {
    return Error{ErrorCode::kFailed, "the store is damaged: " + status.ToString(),
                 "run `muster admin check --repair` on the scheduler's host"};
  }
  return Error{ErrorCode::kFailed, "the store failed: " + status.ToString(),
               "check its disk, and the space left on it"};
}

// For a call that looks for no key, so that what is not found is a file.
Status CheckFiles(const rocksdb::Status& status) {
  return Check(status.IsNotFound() || status.IsPathNotFound() ? rocksdb::Status::Corruption(status.ToString())
                                                              : status);
}

template <typename Engine>
Result<std::unique_ptr<Engine>> OpenBackups(const std::string& dir) {
  Engine* opened = nullptr;
  const rocksdb::Status status =
      Engine::Open(rocksdb::BackupEngineOptions(dir), rocksdb::Env::Default(), &opened);
  if (status.ok()) return std::unique_ptr<Engine>(opened);
  return Error{ErrorCode::kFailed, Format("cannot open the backups in {}: {}", dir, status.ToString())};
}

// RocksDB's own log file is one more thing to write on a full disk, and it aborts when it cannot.
class WarningsToOwnLog : public rocksdb::Logger {
 public:
  WarningsToOwnLog() : Logger(rocksdb::WARN_LEVEL) {}

  void LogHeader(const char* /*format*/, va_list /*args*/) override {}
  using Logger::Logv;
  void Logv(const char* format, va_list args) override {
    std::array<char, 1000> line{};
    std::vsnprintf(line.data(), line.size(), format, args);
    log::Warn("RocksDB: {}", Trim(line.data()));
  }
};

class RocksDb final : public Database {
 public:
  explicit RocksDb(rocksdb::DB* opened) : db_(opened) {}

  [[nodiscard]] Result<std::string> Get(const std::string& key) const override;
  [[nodiscard]] Scan MakeScan(KeyRange range) const override;
  Status Write(pb::Commit commit) override;
  [[nodiscard]] Result<BackupInfo> Backup(const std::string& dir, const std::string& label) const override;
  [[nodiscard]] Status Verify() const override { return CheckFiles(db_->VerifyChecksum()); }
  [[nodiscard]] Status Purge() const override;

 private:
  std::unique_ptr<rocksdb::DB> db_;
};

Result<std::string> RocksDb::Get(const std::string& key) const {
  std::string value;
  MUSTER_TRY(Check(db_->Get({}, key, &value)));
  return value;
}

Database::Scan RocksDb::MakeScan(KeyRange range) const {
  // The iterator points into the rest.
  struct Cursor {
    KeyRange range;
    rocksdb::Slice begin{range.begin};
    rocksdb::Slice end{range.end};
    std::unique_ptr<rocksdb::Iterator> iterator = {};

    explicit Cursor(KeyRange keys) : range(std::move(keys)) {}
  };
  const auto cursor = std::make_shared<Cursor>(std::move(range));
  // Without bounds the iterator would wade through the deleted keys beyond them.
  rocksdb::ReadOptions options;
  options.iterate_lower_bound = &cursor->begin;
  options.iterate_upper_bound = &cursor->end;
  cursor->iterator.reset(db_->NewIterator(options));
  return [cursor](const Visit& visit) {
    rocksdb::Iterator& at = *cursor->iterator;
    const bool backwards = cursor->range.backwards;
    backwards ? at.SeekToLast() : at.Seek(cursor->begin);
    while (at.Valid() && visit(at.key().ToStringView(), at.value().ToStringView()))
      backwards ? at.Prev() : at.Next();
    return Check(at.status());
  };
}

Status RocksDb::Write(pb::Commit commit) {
  rocksdb::WriteBatch batch;
  for (const pb::Commit::Write& write : commit.writes()) {
    MUSTER_TRY(Check(write.has_value() ? batch.Put(write.key(), write.value()) : batch.Delete(write.key())));
  }
  rocksdb::WriteOptions synced;
  synced.sync = true;
  return Check(db_->Write(synced, &batch));
}

// Moves all to the last level, which keeps only the newest value of each key.
Status RocksDb::Purge() const {
  uint64_t size = 0;
  db_->GetIntProperty(rocksdb::DB::Properties::kTotalSstFilesSize, &size);
  MUSTER_ASSIGN(const uint64_t free, FreeBytes(db_->GetName()));
  // A compaction that fills the disk would stop all writes.
  if (const uint64_t needed = size + 2 * db_->GetOptions().write_buffer_size; free < needed) {
    return Error{ErrorCode::kFailed,
                 Format("{} needs {} free to drop what was deleted", db_->GetName(), FormatBytes(needed)),
                 "free some space there"};
  }
  MUSTER_TRY(Check(db_->Flush({})));
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  return Check(db_->CompactRange(options, nullptr, nullptr));
}

Result<BackupInfo> RocksDb::Backup(const std::string& dir, const std::string& label) const {
  // It has the authority's key, and users' environments.
  MUSTER_TRY(MakeDirs(dir, 0700));
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(dir));
  // What no backup needs is deleted from these.
  const std::set<std::string> own = {"blobs",   "config",     "history",        "keys",
                                     "logs",    "lost+found", "manifests",      "meta",
                                     "private", "restores",   "shared_checksum"};
  const auto is_own = [&](const std::string& name) {
    return name == "lost+found" || (own.contains(name) && Exists(dir + "/meta"));
  };
  if (!std::ranges::all_of(names, is_own)) {
    return Invalid(dir + " has other files than backups", "name a new directory, or one with only backups");
  }
  if (chmod(dir.c_str(), 0700) != 0) return SystemError("cannot keep others out of " + dir);
  MUSTER_TRY(MakeDirs(dir + "/meta"));
  MUSTER_ASSIGN(const auto engine, OpenBackups<rocksdb::BackupEngine>(dir));
  rocksdb::BackupID number = 0;
  MUSTER_TRY(Check(engine->CreateNewBackupWithMetadata({}, db_.get(), label, &number)));
  if (const rocksdb::Status verified = engine->VerifyBackup(number, true); !verified.ok()) {
    engine->DeleteBackup(number).PermitUncheckedError();
    return Error{ErrorCode::kFailed, Format("the copy in {} is damaged: {}", dir, verified.ToString()),
                 "check that disk, and back up to a new directory"};
  }
  rocksdb::BackupInfo info;
  MUSTER_TRY(Check(engine->GetBackupInfo(number, &info)));

  return BackupInfo{number, info.size};
}

}  // namespace

Result<std::unique_ptr<Database>> OpenRocksDb(const std::string& dir, OpenMode mode) {
  rocksdb::Options options;
  options.create_if_missing = mode == OpenMode::kReadWrite;
  if (options.create_if_missing) {
    MUSTER_TRY(MakeDirs(dir));
    MUSTER_TRY(SyncDir(DirName(dir)));
  }
  options.compression = rocksdb::kLZ4Compression;
  // With these, neither memory nor the time to start grows with the history.
  options.write_buffer_size = size_t{4} << 20;
  options.target_file_size_base = size_t{8} << 20;
  options.max_bytes_for_level_base = size_t{32} << 20;
  options.skip_stats_update_on_db_open = true;
  // With each kind of key in its own files, the marks of deleted `unfinished/` keys are dropped early.
  options.sst_partitioner_factory = rocksdb::NewSstPartitionerFixedPrefixFactory(2);
  // Most keys follow the last one of their kind. With these hints, RocksDB 7.8 aborts at a DeleteRange.
  options.memtable_insert_with_hint_prefix_extractor.reset(rocksdb::NewCappedPrefixTransform(4));
  options.max_open_files = 256;
  rocksdb::BlockBasedTableOptions tables;
  // A build with a newer RocksDB must write nothing that a build with an older one cannot read.
  tables.format_version = 5;
  tables.checksum = rocksdb::kCRC32c;
  tables.block_cache = rocksdb::NewLRUCache(size_t{4} << 20, 0);
  tables.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  tables.cache_index_and_filter_blocks = true;
  // Each request's key is looked for, and as a rule it is new.
  tables.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  tables.partition_filters = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  // Damage in the middle of the write-ahead log must stop the scheduler, not drop what follows it.
  options.wal_recovery_mode = mode == OpenMode::kDropDamagedLog
                                  ? rocksdb::WALRecoveryMode::kPointInTimeRecovery
                                  : rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.info_log = std::make_shared<WarningsToOwnLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  rocksdb::DB* opened = nullptr;
  const Status status =
      CheckFiles(mode == OpenMode::kReadOnly ? rocksdb::DB::OpenForReadOnly(options, dir, &opened)
                                             : rocksdb::DB::Open(options, dir, &opened));
  if (!status.ok()) return status.error().At(dir);
  return std::unique_ptr<Database>(std::make_unique<RocksDb>(opened));
}

Result<std::vector<StoredBackup>> ListBackups(const std::string& backup_dir) {
  std::vector<StoredBackup> backups;
  if (!IsDirectory(backup_dir + "/meta")) return backups;
  MUSTER_ASSIGN(const auto engine, OpenBackups<rocksdb::BackupEngineReadOnly>(backup_dir));
  std::vector<rocksdb::BackupInfo> whole;
  engine->GetBackupInfo(&whole);
  std::vector<rocksdb::BackupID> damaged;
  engine->GetCorruptedBackups(&damaged);
  backups.reserve(whole.size() + damaged.size());
  for (const rocksdb::BackupInfo& each : whole)
    backups.push_back({each.backup_id, false, each.app_metadata, each.timestamp * 1'000'000, each.size});
  for (const rocksdb::BackupID number : damaged) backups.push_back({number, true});
  std::ranges::sort(backups, {}, &StoredBackup::number);
  return backups;
}

Status DeleteBackup(const std::string& backup_dir, uint32_t number) {
  MUSTER_ASSIGN(const auto engine, OpenBackups<rocksdb::BackupEngine>(backup_dir));
  return Check(engine->DeleteBackup(number));
}

Status UnpackBackup(const std::string& backup_dir, uint32_t number, const std::string& dir) {
  MUSTER_ASSIGN(const auto engine, OpenBackups<rocksdb::BackupEngineReadOnly>(backup_dir));
  const rocksdb::Status restored = engine->RestoreDBFromBackup(number, dir, dir);
  if (restored.ok()) return {};
  return Error{ErrorCode::kFailed,
               Format("cannot restore backup {} of {}: {}", number, backup_dir, restored.ToString()),
               "choose an older one with --number"};
}

}  // namespace muster::store
