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
  return Error{ErrorCode::kFailed, "the store failed: " + status.ToString(),
               "check its disk, and the space left on it"};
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
  Status Write(const pb::Commit& commit) override;
  [[nodiscard]] Result<BackupInfo> Backup(const std::string& dir, uint32_t keep) const override;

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

Status RocksDb::Write(const pb::Commit& commit) {
  rocksdb::WriteBatch batch;
  for (const pb::Commit::Write& write : commit.writes()) {
    MUSTER_TRY(Check(write.has_value() ? batch.Put(write.key(), write.value()) : batch.Delete(write.key())));
  }
  rocksdb::WriteOptions synced;
  synced.sync = true;
  return Check(db_->Write(synced, &batch));
}

Result<BackupInfo> RocksDb::Backup(const std::string& dir, uint32_t keep) const {
  // It has the authority's key, and users' environments.
  MUSTER_TRY(MakeDirs(dir, 0700));
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(dir));
  // RocksDB deletes what it does not know below some of these.
  const std::set<std::string> own = {"lost+found", "meta", "private", "shared_checksum"};
  if (!std::ranges::all_of(names, [&](const std::string& name) { return own.contains(name); }) ||
      (Exists(dir + "/private") && !Exists(dir + "/meta"))) {
    return Invalid(dir + " has other files than backups", "name a new directory, or one with only backups");
  }
  if (chmod(dir.c_str(), 0700) != 0) return SystemError("cannot keep others out of " + dir);
  rocksdb::BackupEngine* opened = nullptr;
  MUSTER_TRY(Check(
      rocksdb::BackupEngine::Open(rocksdb::BackupEngineOptions(dir), rocksdb::Env::Default(), &opened)));
  const std::unique_ptr<rocksdb::BackupEngine> engine(opened);
  rocksdb::BackupID number = 0;
  MUSTER_TRY(Check(engine->CreateNewBackup({}, db_.get(), &number)));
  MUSTER_TRY(Check(engine->VerifyBackup(number, true)));
  rocksdb::BackupInfo info;
  MUSTER_TRY(Check(engine->GetBackupInfo(number, &info)));
  MUSTER_TRY(Check(engine->PurgeOldBackups(keep)));
  return BackupInfo{number, info.size};
}

}  // namespace

Result<std::unique_ptr<Database>> OpenRocksDb(const std::string& dir) {
  MUSTER_TRY(MakeDirs(dir));
  MUSTER_TRY(SyncDir(DirName(dir)));
  rocksdb::Options options;
  options.create_if_missing = true;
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
  tables.block_cache = rocksdb::NewLRUCache(size_t{4} << 20, 0);
  tables.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  tables.cache_index_and_filter_blocks = true;
  // Each request's key is looked for, and as a rule it is new.
  tables.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  tables.partition_filters = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  // Damage in the middle of the write-ahead log must stop the scheduler, not drop what follows it.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.info_log = std::make_shared<WarningsToOwnLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  rocksdb::DB* opened = nullptr;
  if (const Status status = Check(rocksdb::DB::Open(options, dir, &opened)); !status.ok()) {
    return status.error().At(dir);
  }
  return std::unique_ptr<Database>(std::make_unique<RocksDb>(opened));
}

Status UnpackBackup(const std::string& backup_dir, const std::string& dir) {
  const auto backups = ListDir(backup_dir + "/meta");
  if (!backups.ok() || backups->empty()) {
    return Invalid("there is no backup in " + backup_dir,
                   "name a directory that `muster admin backup` wrote");
  }
  rocksdb::BackupEngineReadOnly* opened = nullptr;
  MUSTER_TRY(Check(rocksdb::BackupEngineReadOnly::Open(rocksdb::BackupEngineOptions(backup_dir),
                                                       rocksdb::Env::Default(), &opened)));
  const std::unique_ptr<rocksdb::BackupEngineReadOnly> engine(opened);
  // RocksDB would fall back on an older one without a word.
  std::vector<rocksdb::BackupID> damaged;
  engine->GetCorruptedBackups(&damaged);
  const rocksdb::Status restored = damaged.empty()
                                       ? engine->RestoreDBFromLatestBackup(dir, dir)
                                       : rocksdb::Status::Corruption(Format("see meta/{}", damaged[0]));
  if (!restored.ok()) {
    return Error{ErrorCode::kFailed, Format("cannot restore from {}: {}", backup_dir, restored.ToString())};
  }
  return {};
}

}  // namespace muster::store
