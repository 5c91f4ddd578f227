// The scheduler's durable state, as records. docs/architecture.md lists the keys.
// Reads see only what has been committed. An error from a read means that the disk is failing.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/store.pb.h"
#include "scheduler/store/commit_log.h"
#include "scheduler/store/upgrade.h"

namespace muster::store {

// Of the whole cluster, for Watch.
inline constexpr uint64_t kKeptEvents = 100'000;
// Of each job: its first few, and its newest.
inline constexpr uint64_t kFirstJobEvents = 10;
inline constexpr uint64_t kLastJobEvents = 190;

// The newest requests whose keys are remembered.
inline constexpr uint64_t kKeptRequests = 1'000'000;

struct FinishedJob {
  uint64_t id;
  int64_t ended_micros;
  // A checkpoint or outputs in the blob store.
  bool has_files = false;
};

// Any thread may read, and make a backup, while one commits.
class Store {
 public:
  // Opens the store in `dir` with RocksDB, and makes it if there is none. Migrates one of an older format,
  // and refuses a newer.
  static Result<Store> Open(const std::string& dir, const Upgrade& upgrade = {});
  // The same on any database. Errors name `place`, and `listener` gets all commits, also those of a
  // migration.
  static Result<Store> Open(std::unique_ptr<Database> db, const std::string& place,
                            const Upgrade& upgrade = {}, CommitLog::Listener listener = {});

  // Writes the records as the log's next commit: all or nothing, and on disk when it returns. After an error
  // the outcome is unknown: exit.
  Status Commit(std::span<const pb::Record> records);
  // Of the newest commit. Read it only on the thread that commits.
  [[nodiscard]] const pb::LogPosition& position() const { return log_.position(); }

  // Adds to the backups in `dir`, sharing their files. One at a time.
  [[nodiscard]] Result<BackupInfo> Backup(const std::string& dir, uint32_t keep = UINT32_MAX) const;

  // These give kNotFound for what is not there.
  [[nodiscard]] Result<pb::ClusterRecord> Cluster() const;
  [[nodiscard]] Result<pb::AuthorityRecord> Authority() const;
  [[nodiscard]] Result<pb::TokenRecord> Token(const std::string& sha256) const;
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
  // By rising id. Fewer than `limit` only at the end.
  [[nodiscard]] Result<std::vector<uint64_t>> JobIds(uint64_t after, size_t limit) const;
  [[nodiscard]] Result<std::vector<pb::Event>> Events(uint64_t after, size_t limit) const;
  // The ids of an array's elements that are jobs, by rising index.
  [[nodiscard]] Result<std::vector<uint64_t>> ElementIds(uint64_t array, uint64_t from_index,
                                                         size_t limit) const;
  [[nodiscard]] Result<std::vector<pb::StepRecord>> Steps(uint64_t job, uint32_t attempt,
                                                          uint32_t from_number) const;
  [[nodiscard]] Result<std::vector<pb::Event>> JobEvents(uint64_t job) const;
  [[nodiscard]] Result<std::vector<pb::NodeRecord>> Nodes() const;
  // By hash, from the first that is not less than `from`.
  [[nodiscard]] Result<std::vector<pb::TokenRecord>> Tokens(const std::string& from, size_t limit) const;
  [[nodiscard]] Result<std::vector<pb::SecretRecord>> Secrets(const std::string& user) const;
  // By rising id and number.
  [[nodiscard]] Result<std::vector<uint64_t>> ExperimentIds(uint64_t after, size_t limit) const;
  [[nodiscard]] Result<std::vector<std::pair<uint64_t, std::string>>> ExperimentNames(
      const std::string& user) const;
  [[nodiscard]] Result<std::vector<pb::TrialRecord>> Trials(uint64_t experiment, uint64_t after,
                                                            size_t limit) const;
  // Of each of the user's jobs and experiments that has any.
  [[nodiscard]] Result<std::vector<pb::TreeList>> Trees(const std::string& user) const;
  // Those that ended first come first.
  [[nodiscard]] Result<std::vector<FinishedJob>> FinishedJobs() const;
  // By falling id, while `visit` returns true.
  Status VisitFinishedJobs(size_t limit, const std::function<bool(const pb::JobRecord&)>& visit) const;
  // Visits the records of those hours as they are now, whenever and on whichever thread it is called.
  using UsageScan = std::function<Status(const std::function<Status(const pb::UsageRecord&)>&)>;
  [[nodiscard]] UsageScan Usage(int64_t from_hour, int64_t until_hour) const;
  // Those whose files may still exist.
  [[nodiscard]] Result<std::vector<pb::Removal>> Removals() const;

 private:
  Store(std::unique_ptr<Database> db, CommitLog log) : db_(std::move(db)), log_(std::move(log)) {}

  std::unique_ptr<Database> db_;
  CommitLog log_;
};

// Puts the newest backup in `backup_dir` into `dir`, where no store may be open, and opens it there.
Result<Store> RestoreBackup(const std::string& backup_dir, const std::string& dir,
                            const Upgrade& upgrade = {});

}  // namespace muster::store
