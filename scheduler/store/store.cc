#include "scheduler/store/store.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/sst_partitioner.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/backup_engine.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "scheduler/store/batch.h"
#include "scheduler/store/keys.h"

namespace muster::store {
namespace {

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

Result<std::unique_ptr<rocksdb::DB>> OpenDatabase(const std::string& dir) {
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
  // Most keys follow the last one of their kind.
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
  return std::unique_ptr<rocksdb::DB>(opened);
}

}  // namespace

Store::Store(std::unique_ptr<rocksdb::DB> db) : db_(std::move(db)) {}
Store::Store(Store&& other) noexcept = default;
Store& Store::operator=(Store&& other) noexcept = default;
Store::~Store() = default;

Result<Store> Store::Open(const std::string& dir, const Upgrade& upgrade) {
  MUSTER_ASSIGN(std::unique_ptr<rocksdb::DB> db, OpenDatabase(dir));
  Store store(std::move(db));
  MUSTER_TRY(BringUpToDate(*store.db_, dir, upgrade, [&]() -> Status {
    MUSTER_TRY(store.Backup(upgrade.backup_dir, kKeptUpgradeBackups));
    return {};
  }));
  return store;
}

Status Store::Commit(std::span<const pb::Record> records) { return WriteRecords(*db_, records); }

Result<BackupInfo> Store::Backup(const std::string& dir, uint32_t keep) const {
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

Status RestoreBackup(const std::string& backup_dir, const std::string& dir, const Upgrade& upgrade) {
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
  MUSTER_ASSIGN(const std::unique_ptr<rocksdb::DB> db, OpenDatabase(dir));
  MUSTER_TRY(BringUpToDate(*db, backup_dir, upgrade, {}));
  return Check(db->DeleteRange({}, db->DefaultColumnFamily(), EventKey(0), EventKey(UINT64_MAX)));
}

Result<pb::RequestRecord> Store::Request(const std::string& key) const {
  return Get<pb::RequestRecord>(*db_, "request/" + key);
}

Result<std::vector<FinishedJob>> Store::FinishedJobs() const {
  std::vector<FinishedJob> jobs;
  MUSTER_TRY(Scan(*db_, {"finished/"}, [&](std::string_view key, std::string_view value) {
    jobs.push_back(
        {TrailingNumber(key), static_cast<int64_t>(TrailingNumber(value)), value.size() > kNumberBytes});
    return Status();
  }));
  std::ranges::stable_sort(jobs, {}, &FinishedJob::ended_micros);
  return jobs;
}

Status Store::VisitFinishedJobs(size_t limit, const std::function<bool(const pb::JobRecord&)>& visit) const {
  const std::string first = FinishedKey(0);
  const rocksdb::Slice bound(first);
  rocksdb::ReadOptions options;
  options.iterate_lower_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> cursor(db_->NewIterator(options));
  for (cursor->SeekForPrev(FinishedKey(UINT64_MAX)); limit > 0 && cursor->Valid(); --limit, cursor->Prev()) {
    const auto job = Job(TrailingNumber(cursor->key().ToStringView()));
    if (IsMissing(job)) continue;
    MUSTER_TRY(job);
    if (!visit(*job)) break;
  }
  return Check(cursor->status());
}

Store::UsageScan Store::Usage(int64_t from_hour, int64_t until_hour) const {
  const std::shared_ptr<rocksdb::Iterator> cursor(db_->NewIterator({}));
  const auto key_of = [](int64_t hour) { return kUsagePrefix + Number(std::max<int64_t>(hour, 0)); };
  return [cursor, from = key_of(from_hour), until = key_of(until_hour)](const auto& visit) -> Status {
    for (cursor->Seek(from); cursor->Valid() && cursor->key().compare(until) < 0; cursor->Next()) {
      MUSTER_ASSIGN(const pb::UsageRecord record, Parse<pb::UsageRecord>(cursor->value().ToStringView()));
      MUSTER_TRY(visit(record));
    }
    return Check(cursor->status());
  };
}

Result<pb::ClusterRecord> Store::Cluster() const { return Get<pb::ClusterRecord>(*db_, kClusterKey); }

Result<pb::AuthorityRecord> Store::Authority() const { return Get<pb::AuthorityRecord>(*db_, kAuthorityKey); }

Result<pb::TokenRecord> Store::Token(const std::string& sha256) const {
  return Get<pb::TokenRecord>(*db_, "token/" + sha256);
}

Result<std::vector<pb::TokenRecord>> Store::Tokens(const std::string& from, size_t limit) const {
  return List<pb::TokenRecord>(*db_, {"token/", from, limit});
}

Result<pb::SecretRecord> Store::Secret(const std::string& user, const std::string& name) const {
  return Get<pb::SecretRecord>(*db_, SecretPrefix(user) + name);
}

Result<std::vector<pb::SecretRecord>> Store::Secrets(const std::string& user) const {
  return List<pb::SecretRecord>(*db_, {SecretPrefix(user)});
}

Result<std::vector<pb::TreeList>> Store::Trees(const std::string& user) const {
  return List<pb::TreeList>(*db_, {TreesPrefix(user)});
}

Result<pb::MemberRecord> Store::Member(const std::string& node) const {
  return Get<pb::MemberRecord>(*db_, "member/" + node);
}

Result<pb::JobRecord> Store::Job(uint64_t id) const { return Get<pb::JobRecord>(*db_, JobKey(id)); }

Result<pb::JobRecord> Store::NewestJobNamed(const std::string& user, const std::string& name) const {
  MUSTER_ASSIGN(const std::vector<uint64_t> inverted,
                ListNumbers(*db_, {.prefix = NamePrefix(user, name), .limit = 1}));
  if (inverted.empty()) return Check(rocksdb::Status::NotFound()).error();
  return Job(~inverted[0]);
}

Result<pb::Payload> Store::Payload(uint64_t job) const { return Get<pb::Payload>(*db_, PayloadKey(job)); }

Result<pb::Attempt> Store::PastAttempt(uint64_t job, uint32_t number) const {
  return Get<pb::Attempt>(*db_, AttemptPrefix(job) + Number(number));
}

Result<std::vector<uint64_t>> Store::JobIds(uint64_t after, size_t limit) const {
  return ListNumbers(*db_, {"job/", Number(after) + '\0', limit});
}

Result<std::vector<uint64_t>> Store::UnfinishedJobIds() const { return ListNumbers(*db_, {"unfinished/"}); }

Result<std::vector<pb::Event>> Store::Events(uint64_t after, size_t limit) const {
  return List<pb::Event>(*db_, {"event/", Number(after) + '\0', limit});
}

Result<std::vector<pb::Event>> Store::JobEvents(uint64_t job) const {
  return List<pb::Event>(*db_, {HistoryPrefix(job)});
}

Result<std::vector<pb::NodeRecord>> Store::Nodes() const { return List<pb::NodeRecord>(*db_, {"node/"}); }

Result<std::vector<pb::Removal>> Store::Removals() const { return List<pb::Removal>(*db_, {"removal/"}); }

Result<pb::StepRecord> Store::Step(uint64_t job, uint32_t attempt, uint32_t number) const {
  return Get<pb::StepRecord>(*db_, StepKey(job, attempt, number));
}

Result<std::vector<pb::StepRecord>> Store::Steps(uint64_t job, uint32_t attempt, uint32_t from_number) const {
  const std::string first = StepKey(job, attempt, from_number);
  const size_t split = first.size() - sizeof(from_number);
  return List<pb::StepRecord>(*db_, {first.substr(0, split), first.substr(split)});
}

Result<pb::ExperimentRecord> Store::Experiment(uint64_t id) const {
  return Get<pb::ExperimentRecord>(*db_, ExperimentKey(id));
}

Result<pb::TrialRecord> Store::Trial(uint64_t experiment, uint32_t number) const {
  return Get<pb::TrialRecord>(*db_, TrialsPrefix(experiment) + Number(number));
}

Result<std::vector<uint64_t>> Store::ExperimentIds(uint64_t after, size_t limit) const {
  return ListNumbers(*db_, {"experiment/", Number(after) + '\0', limit});
}

Result<std::vector<std::pair<uint64_t, std::string>>> Store::ExperimentNames(const std::string& user) const {
  std::vector<std::pair<uint64_t, std::string>> names;
  MUSTER_TRY(Scan(*db_, {OwnedPrefix(user)}, [&](std::string_view key, std::string_view name) {
    names.emplace_back(TrailingNumber(key), name);
    return Status();
  }));
  return names;
}

Result<std::vector<pb::TrialRecord>> Store::Trials(uint64_t experiment, uint64_t after, size_t limit) const {
  return List<pb::TrialRecord>(*db_, {TrialsPrefix(experiment), Number(after) + '\0', limit});
}

Result<pb::JobRecord> Store::Element(uint64_t array, uint32_t index) const {
  std::string id;
  MUSTER_TRY(Check(db_->Get({}, ElementsPrefix(array) + Number(index), &id)));
  return Job(TrailingNumber(id));
}

Result<std::vector<uint64_t>> Store::ElementIds(uint64_t array, uint64_t from_index, size_t limit) const {
  std::vector<uint64_t> ids;
  MUSTER_TRY(Scan(*db_, {ElementsPrefix(array), Number(from_index), limit},
                  [&](std::string_view, std::string_view value) {
                    ids.push_back(TrailingNumber(value));
                    return Status();
                  }));
  return ids;
}

}  // namespace muster::store
