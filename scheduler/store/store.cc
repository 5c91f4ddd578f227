#include "scheduler/store/store.h"

#include <rocksdb/db.h>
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

namespace muster::store {
namespace {

constexpr const char* kFormatKey = "format";
constexpr const char* kClusterKey = "cluster";
constexpr const char* kAuthorityKey = "authority";
constexpr size_t kNumberBytes = 8;

// Big-endian, so that keys sort as numbers do.
std::string Number(uint64_t value) {
  std::string bytes(kNumberBytes, '\0');
  for (size_t i = kNumberBytes; i-- > 0; value >>= 8) bytes[i] = static_cast<char>(value & 0xFF);
  return bytes;
}

uint64_t TrailingNumber(std::string_view key) {
  uint64_t value = 0;
  for (const char byte : key.substr(key.size() - kNumberBytes)) {
    value = value << 8 | static_cast<unsigned char>(byte);
  }
  return value;
}

std::string JobKey(uint64_t job) { return "job/" + Number(job); }
std::string UnfinishedKey(uint64_t job) { return "unfinished/" + Number(job); }
std::string FinishedKey(uint64_t job) { return "finished/" + Number(job); }
std::string PayloadKey(uint64_t job) { return "payload/" + Number(job); }
std::string RemovalKey(uint64_t job) { return "removal/" + Number(job); }
std::string EventKey(uint64_t sequence) { return "event/" + Number(sequence); }
std::string AttemptPrefix(uint64_t job) { return "attempt/" + Number(job); }
std::string HistoryPrefix(uint64_t job) { return "history/" + Number(job); }
std::string NamePrefix(const std::string& user, const std::string& name) {
  return "name/" + user + '\0' + name + '\0';
}
std::string SecretPrefix(const std::string& user) { return "secret/" + user + '\0'; }
std::string TreesPrefix(const std::string& user) { return "trees/" + user + '\0'; }
// Inverted, so that the newest comes first.
std::string NameKey(const std::string& user, const std::string& name, uint64_t job) {
  return NamePrefix(user, name) + Number(~job);
}

Status Check(const rocksdb::Status& status) {
  if (status.ok()) return {};
  if (status.IsNotFound()) return Error{ErrorCode::kNotFound, "the store has no such record"};
  if (status.IsNoSpace()) {
    return Error{ErrorCode::kFailed, "the disk is full: " + status.ToString(),
                 "free some space, and try again"};
  }
  return Error{ErrorCode::kFailed, "the store failed: " + status.ToString(),
               "check its disk, and the space left on it"};
}

template <typename Message>
Result<Message> Parse(std::string_view bytes) {
  Message message;
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return message;
  return Error{ErrorCode::kFailed, "the store has a damaged " + message.GetTypeName()};
}

template <typename Message>
Result<Message> Get(rocksdb::DB& db, const std::string& key) {
  rocksdb::PinnableSlice value;
  MUSTER_TRY(Check(db.Get({}, db.DefaultColumnFamily(), key, &value)));
  return Parse<Message>(value.ToStringView());
}

struct Range {
  std::string prefix;
  // What follows the prefix in the first key of interest.
  std::string from = {};
  size_t limit = SIZE_MAX;
};

Status Scan(rocksdb::DB& db, const Range& range,
            const std::function<Status(std::string_view, std::string_view)>& visit) {
  // Without a bound the iterator would wade through the deleted keys that follow.
  const std::string end = range.prefix + std::string(kNumberBytes + 1, '\xFF');
  const rocksdb::Slice bound(end);
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> cursor(db.NewIterator(options));
  cursor->Seek(range.prefix + range.from);
  for (size_t seen = 0; seen < range.limit && cursor->Valid(); ++seen, cursor->Next()) {
    MUSTER_TRY(visit(cursor->key().ToStringView(), cursor->value().ToStringView()));
  }
  return Check(cursor->status());
}

template <typename Message>
Result<std::vector<Message>> List(rocksdb::DB& db, const Range& range) {
  std::vector<Message> messages;
  MUSTER_TRY(Scan(db, range, [&](std::string_view, std::string_view value) -> Status {
    MUSTER_ASSIGN(messages.emplace_back(), Parse<Message>(value));
    return {};
  }));
  return messages;
}

Result<std::vector<uint64_t>> ListNumbers(rocksdb::DB& db, const Range& range) {
  std::vector<uint64_t> numbers;
  MUSTER_TRY(Scan(db, range, [&](std::string_view key, std::string_view) {
    numbers.push_back(TrailingNumber(key));
    return Status();
  }));
  return numbers;
}

// Turns records into keys.
class Batch {
 public:
  Batch(rocksdb::DB& db, std::span<const pb::Record> records) : db_(db) {
    for (const pb::Record& record : records) {
      if (record.has_removal()) removed_.insert(record.removal().job());
    }
  }

  Status Add(const pb::Record& record) {
    switch (record.change_case()) {
      case pb::Record::kCluster:
        Put(kClusterKey, record.cluster());
        break;
      case pb::Record::kJob:
        AddJob(record.job());
        break;
      case pb::Record::kPayload:
        Put(PayloadKey(record.payload().job()), record.payload().payload());
        break;
      case pb::Record::kAttempt:
        AddAttempt(record.attempt());
        break;
      case pb::Record::kEvent:
        AddEvent(record.event());
        break;
      case pb::Record::kRemoval:
        return AddRemoval(record.removal());
      case pb::Record::kSwept:
        batch_.Delete(RemovalKey(record.swept()));
        break;
      case pb::Record::kNode:
        Put("node/" + record.node().name(), record.node());
        break;
      case pb::Record::kNodeRemoved:
        batch_.Delete("node/" + record.node_removed());
        batch_.Delete("member/" + record.node_removed());
        break;
      case pb::Record::kAuthority:
        Put(kAuthorityKey, record.authority());
        break;
      case pb::Record::kToken:
        Put("token/" + record.token().sha256(), record.token());
        break;
      case pb::Record::kTokenRemoved:
        batch_.Delete("token/" + record.token_removed());
        break;
      case pb::Record::kSecret:
        AddSecret(record.secret());
        break;
      case pb::Record::kMember:
        Put("member/" + record.member().node(), record.member());
        break;
      case pb::Record::kRequest:
        return AddRequest(record.request());
      case pb::Record::CHANGE_NOT_SET:
        MUSTER_CHECK(false);
    }
    return {};
  }

  Status Write() {
    rocksdb::WriteOptions options;
    options.sync = true;
    return Check(db_.Write(options, &batch_));
  }

 private:
  void Put(const std::string& key, const google::protobuf::MessageLite& value) {
    batch_.Put(key, value.SerializeAsString());
  }

  void AddJob(const pb::JobRecord& job) {
    Put(JobKey(job.id()), job);
    AddTrees(job);
    batch_.Put(NameKey(job.user(), job.spec().name(), job.id()), "");
    if (job.has_ended_at()) {
      batch_.Delete(UnfinishedKey(job.id()));
      const bool has_files = job.has_kept_files() || !job.output_tree().empty() ||
                             (job.files_dir().empty() && !job.checkpoint_tree().empty());
      batch_.Put(FinishedKey(job.id()), (has_files ? "f" : "") + Number(ToMicros(job.ended_at())));
    } else {
      if (job.attempt().phase() != pb::Attempt::STARTED) batch_.Delete(FinishedKey(job.id()));
      batch_.Put(UnfinishedKey(job.id()), "");
    }
  }

  void AddTrees(const pb::JobRecord& job) {
    std::set<std::string> trees = {job.spec().snapshot(), job.checkpoint_tree(), job.output_tree()};
    for (const pb::RoleSpec& role : job.spec().roles()) trees.insert(role.image_tree());
    trees.erase("");
    if (trees.empty()) return;
    pb::TreeList list;
    list.mutable_trees()->Assign(trees.begin(), trees.end());
    Put(TreesPrefix(job.user()) + Number(job.id()), list);
  }

  void AddSecret(const pb::SecretRecord& secret) {
    const std::string key = SecretPrefix(secret.user()) + secret.name();
    if (secret.has_value()) return Put(key, secret);
    batch_.Delete(key);
  }

  void AddAttempt(const pb::AttemptRecord& past) {
    if (!removed_.contains(past.job())) {
      Put(AttemptPrefix(past.job()) + Number(past.attempt().number()), past.attempt());
    }
  }

  void AddEvent(const pb::EventRecord& record) {
    const uint64_t sequence = record.event().sequence();
    Put(EventKey(sequence), record.event());
    if (sequence > kKeptEvents) batch_.Delete(EventKey(sequence - kKeptEvents));
    if (record.job() == 0 || removed_.contains(record.job())) return;
    Put(HistoryPrefix(record.job()) + Number(record.ordinal()), record.event());
    if (record.ordinal() >= kFirstJobEvents + kLastJobEvents) {
      batch_.Delete(HistoryPrefix(record.job()) + Number(record.ordinal() - kLastJobEvents));
    }
  }

  Status AddRequest(const pb::RequestRecord& request) {
    Put("request/" + request.key(), request);
    // A ring of slots, each of which names the key that it keeps alive.
    const std::string slot = "slot/" + Number(request.sequence() % kKeptRequests);
    std::string displaced;
    if (request.sequence() > kKeptRequests && db_.Get({}, slot, &displaced).ok()) {
      batch_.Delete("request/" + displaced);
    }
    return Check(batch_.Put(slot, request.key()));
  }

  Status AddRemoval(const pb::Removal& removal) {
    const uint64_t job = removal.job();
    for (const std::string& key :
         {JobKey(job), UnfinishedKey(job), FinishedKey(job), PayloadKey(job),
          NameKey(removal.user(), removal.name(), job), TreesPrefix(removal.user()) + Number(job)}) {
      batch_.Delete(key);
    }
    Put(RemovalKey(job), removal);
    const auto erase = [this](std::string_view key, std::string_view) { return Check(batch_.Delete(key)); };
    MUSTER_TRY(Scan(db_, {AttemptPrefix(job)}, erase));
    return Scan(db_, {HistoryPrefix(job)}, erase);
  }

  rocksdb::DB& db_;
  rocksdb::WriteBatch batch_;
  // A scan cannot see this batch, so nothing is put that it would have to find.
  std::set<uint64_t> removed_;
};

Status CheckFormat(rocksdb::DB& db, const std::string& dir) {
  std::string version;
  const rocksdb::Status found = db.Get({}, kFormatKey, &version);
  if (found.IsNotFound()) return Check(db.Put({}, kFormatKey, std::to_string(kFormatVersion)));
  MUSTER_TRY(Check(found));
  if (ParseDigits(version) == kFormatVersion) return {};
  return Error{ErrorCode::kFailed,
               Format("the store in {} has format {}, and this release reads format {}", dir,
                      Printable(version), kFormatVersion),
               "run the release that wrote it, or a newer one"};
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

Result<std::unique_ptr<rocksdb::DB>> OpenDatabase(const std::string& dir) {
  MUSTER_TRY(MakeDirs(dir));
  MUSTER_TRY(SyncDir(DirName(dir)));
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kLZ4Compression;
  options.write_buffer_size = size_t{8} << 20;
  // Damage in the middle of the write-ahead log must stop the scheduler, not drop what follows it.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.info_log = std::make_shared<WarningsToOwnLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  rocksdb::DB* opened = nullptr;
  if (const Status status = Check(rocksdb::DB::Open(options, dir, &opened)); !status.ok()) {
    return status.error().At(dir);
  }
  std::unique_ptr<rocksdb::DB> db(opened);
  MUSTER_TRY(CheckFormat(*db, dir));
  return db;
}

}  // namespace

Store::Store(std::unique_ptr<rocksdb::DB> db) : db_(std::move(db)) {}
Store::Store(Store&& other) noexcept = default;
Store& Store::operator=(Store&& other) noexcept = default;
Store::~Store() = default;

Result<Store> Store::Open(const std::string& dir) {
  MUSTER_ASSIGN(std::unique_ptr<rocksdb::DB> db, OpenDatabase(dir));
  return Store(std::move(db));
}

Status Store::Commit(std::span<const pb::Record> records) {
  Batch batch(*db_, records);
  for (const pb::Record& record : records) MUSTER_TRY(batch.Add(record));
  return batch.Write();
}

Result<BackupInfo> Store::Backup(const std::string& dir) const {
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
  return BackupInfo{number, info.size};
}

Status RestoreBackup(const std::string& backup_dir, const std::string& dir) {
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

Result<std::vector<uint64_t>> Store::JobIds(Which which, uint64_t after, size_t limit) const {
  return ListNumbers(*db_, {which == Which::kAll ? "job/" : "unfinished/", Number(after) + '\0', limit});
}

Result<std::vector<pb::Event>> Store::Events(uint64_t after, size_t limit) const {
  return List<pb::Event>(*db_, {"event/", Number(after) + '\0', limit});
}

Result<std::vector<pb::Event>> Store::JobEvents(uint64_t job) const {
  return List<pb::Event>(*db_, {HistoryPrefix(job)});
}

Result<std::vector<pb::NodeRecord>> Store::Nodes() const { return List<pb::NodeRecord>(*db_, {"node/"}); }

Result<std::vector<pb::Removal>> Store::Removals() const { return List<pb::Removal>(*db_, {"removal/"}); }

}  // namespace muster::store
