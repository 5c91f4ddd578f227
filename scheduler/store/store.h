// The scheduler's durable state, as records. docs/architecture.md lists the keys.
// Reads see only what has been committed. A read error other than kNotFound means that the disk is failing.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/store.pb.h"
#include "scheduler/store/commit_log.h"
#include "scheduler/store/sealed_database.h"
#include "scheduler/store/upgrade.h"

namespace muster::store {

// How many of the whole cluster's newest events are kept, for the Watch method.
inline constexpr uint64_t kKeptEvents = 100'000;
// Each job keeps its first kFirstJobEvents events and its newest kLastJobEvents.
inline constexpr uint64_t kFirstJobEvents = 10;
inline constexpr uint64_t kLastJobEvents = 190;

// How many of the newest idempotency keys are remembered.
inline constexpr uint64_t kKeptRequests = 1'000'000;

struct FinishedJob {
  uint64_t id;
  int64_t ended_micros;
  uint64_t ended_uptime_ms = 0;
  // The job has a checkpoint, outputs or other saved files in the blob store or on a node.
  bool has_files = false;
  bool logs_expired = false;
};

// Any thread may read, or make a backup, while one thread commits.
class Store {
 public:
  // Opens the RocksDB store in `dir`, and creates it if there is none. Migrates a store of an older format,
  // and refuses one of a newer format. The store's key is in `key_dir`, or is made there.
  static Result<Store> Open(const std::string& dir, const std::string& key_dir, const Upgrade& upgrade = {});
  // Opens a store on any database. Error messages name `place`.
  static Result<Store> Open(std::unique_ptr<Database> db, const std::string& place,
                            const std::string& key_dir, const Upgrade& upgrade = {});

  // Opens a standby's store as it is, since only the leader may migrate it. Call Replay, and perhaps Lead.
  static Result<Store> OpenToFollow(std::unique_ptr<Database> db, const std::string& place,
                                    const std::string& key_dir);
  // As in CommitLog.
  Status Replay(std::vector<pb::Commit> commits) { return log_.Replay(std::move(commits)); }
  // Begins a term as in CommitLog, and migrates the store within it.
  Status Lead(uint64_t term, CommitLog::Replicate replicate, const std::string& place,
              const Upgrade& upgrade);
  // Fails if it is newer than this release reads.
  [[nodiscard]] Result<uint64_t> FormatVersion(const std::string& place) const {
    return ReadFormat(*db_, place, {});
  }
  // All keys with their values as they are on disk, for a standby to start from.
  [[nodiscard]] Database::Scan ScanForCopy() const { return db_->raw().MakeScan({"", "\xFF"}); }

  // Changes no file, and migrates nothing. Fails with kNotFound if `dir` has no store.
  static Result<Store> OpenReadOnly(const std::string& dir, const std::string& key_dir);

  // Writes the records as the log's next commit: all or nothing, and on disk when this returns. After an
  // error the outcome is unknown, so the process must exit.
  Status Commit(std::span<const pb::Record> records);
  // The position of the newest commit. Read it only on the thread that commits.
  [[nodiscard]] const pb::LogPosition& position() const { return log_.position(); }

  [[nodiscard]] const StoreKey& key() const { return db_->key(); }

  // These three are as in Database.
  [[nodiscard]] Result<BackupInfo> Backup(const std::string& dir, const std::string& label) const {
    return db_->Backup(dir, label);
  }
  [[nodiscard]] Status Verify() const { return db_->Verify(); }
  [[nodiscard]] Status Purge() const { return db_->Purge(); }

  // The reads of single records return kNotFound if the record does not exist.
  [[nodiscard]] Result<pb::ClusterRecord> Cluster() const;
  [[nodiscard]] Result<pb::AuthorityRecord> Authority() const;
  [[nodiscard]] Result<pb::TokenRecord> Token(const std::string& sha256) const;
  [[nodiscard]] Result<pb::UserRecord> User(const std::string& name) const;
  [[nodiscard]] Result<pb::RightsRecord> Rights() const;
  [[nodiscard]] Result<pb::HookProgress> HookProgress() const;
  [[nodiscard]] Result<pb::ConfigRecord> Config() const;
  [[nodiscard]] Result<pb::NotifyRecord> Notify(const std::string& user) const;
  [[nodiscard]] Result<pb::MemberRecord> Member(const std::string& node) const;
  [[nodiscard]] Result<pb::SecretRecord> Secret(const std::string& user, const std::string& name) const;
  [[nodiscard]] Result<pb::RequestRecord> Request(const std::string& key) const;
  [[nodiscard]] Result<pb::JobRecord> Job(uint64_t id) const;
  [[nodiscard]] Result<pb::JobRecord> NewestJobNamed(const std::string& user, const std::string& name) const;
  [[nodiscard]] Result<pb::Payload> Payload(uint64_t job) const;
  [[nodiscard]] Result<pb::Attempt> PastAttempt(uint64_t job, uint32_t number) const;
  [[nodiscard]] Result<pb::StepRecord> Step(uint64_t job, uint32_t attempt, uint32_t number) const;
  [[nodiscard]] Result<pb::JobRecord> Element(uint64_t array, uint32_t index) const;
  [[nodiscard]] Result<pb::ExperimentRecord> Experiment(uint64_t id) const;
  [[nodiscard]] Result<pb::TrialRecord> Trial(uint64_t experiment, uint32_t number) const;

  [[nodiscard]] Result<std::vector<uint64_t>> UnfinishedJobIds() const;
  // The ids above `after`, rising. Returns fewer than `limit` only when there are no more.
  [[nodiscard]] Result<std::vector<uint64_t>> JobIds(uint64_t after, size_t limit) const;
  [[nodiscard]] Result<std::vector<pb::Event>> Events(uint64_t after, size_t limit) const;
  // The ids of an array's elements that are jobs, by rising index.
  [[nodiscard]] Result<std::vector<uint64_t>> ElementIds(uint64_t array, uint64_t from_index,
                                                         size_t limit) const;
  [[nodiscard]] Result<std::vector<pb::StepRecord>> Steps(uint64_t job, uint32_t attempt,
                                                          uint32_t from_number) const;
  [[nodiscard]] Result<std::vector<pb::Event>> JobEvents(uint64_t job) const;
  [[nodiscard]] Result<std::vector<pb::NodeRecord>> Nodes() const;
  [[nodiscard]] Result<std::vector<pb::NodeRecord>> FormerNodes() const;
  [[nodiscard]] Result<std::vector<pb::UserRecord>> Users() const;
  // By rising id.
  [[nodiscard]] Result<std::vector<pb::OutgoingRecord>> Outgoing() const;
  [[nodiscard]] Result<std::vector<pb::Reservation>> Reservations() const;
  // Visits the audit log's entries below the sequence number `before`, newest first, while `visit` returns
  // true.
  Status VisitAudit(uint64_t before, const std::function<bool(const pb::AuditEntry&)>& visit) const;
  // Ordered by hash, starting at the first hash that is not less than `from`.
  [[nodiscard]] Result<std::vector<pb::TokenRecord>> Tokens(const std::string& from, size_t limit) const;
  [[nodiscard]] Result<std::vector<pb::SecretRecord>> Secrets(const std::string& user) const;
  // ExperimentIds and ExperimentNames go by rising id, and Trials by rising trial number.
  [[nodiscard]] Result<std::vector<uint64_t>> ExperimentIds(uint64_t after, size_t limit) const;
  [[nodiscard]] Result<std::vector<std::pair<uint64_t, std::string>>> ExperimentNames(
      const std::string& user) const;
  [[nodiscard]] Result<std::vector<pb::TrialRecord>> Trials(uint64_t experiment, uint64_t after,
                                                            size_t limit) const;
  // By referrer: the trees of the blob store that the owner's records keep alive. See references.h.
  [[nodiscard]] Result<std::map<uint64_t, std::vector<std::string>>> Trees(const std::string& owner) const;
  [[nodiscard]] Result<pb::DataSet> DataSet(const std::string& owner, const std::string& name) const;
  // Of all owners.
  [[nodiscard]] Result<std::vector<pb::DataSet>> DataSets() const;
  // In the order in which they ended.
  [[nodiscard]] Result<std::vector<FinishedJob>> FinishedJobs() const;
  // Visits at most `limit` finished jobs by falling id, for as long as `visit` returns true.
  Status VisitFinishedJobs(size_t limit, const std::function<bool(const pb::JobRecord&)>& visit) const;
  // Visits the usage records as they were when Usage was called. May be called later, and on any thread.
  using UsageScan = std::function<Status(const std::function<Status(const pb::UsageRecord&)>&)>;
  // Hours count from the Unix epoch. `until_hour` is excluded.
  [[nodiscard]] UsageScan Usage(int64_t from_hour, int64_t until_hour) const;
  // The removed jobs whose logs and directories may not have been deleted yet.
  [[nodiscard]] Result<std::vector<pb::Removal>> Removals() const;
  // Whether a record says that the job was removed while nodes may have had its files.
  [[nodiscard]] bool HasTombstone(uint64_t job) const;

 private:
  Store(std::unique_ptr<SealedDatabase> db, CommitLog log) : db_(std::move(db)), log_(std::move(log)) {}

  std::unique_ptr<SealedDatabase> db_;
  CommitLog log_;
};

}  // namespace muster::store
