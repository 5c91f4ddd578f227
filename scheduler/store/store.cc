#include "scheduler/store/store.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/os/files.h"
#include "scheduler/store/batch.h"
#include "scheduler/store/keys.h"
#include "scheduler/store/rocksdb_database.h"

namespace muster::store {
Result<Store> Store::Open(const std::string& dir, const std::string& key_dir, const Upgrade& upgrade) {
  MUSTER_ASSIGN(std::unique_ptr<Database> db, OpenRocksDb(dir));
  return Open(std::move(db), dir, key_dir, upgrade);
}

Result<Store> Store::Open(std::unique_ptr<Database> db, const std::string& place, const std::string& key_dir,
                          const Upgrade& upgrade) {
  MUSTER_ASSIGN(Store store, OpenToFollow(std::move(db), place, key_dir));
  MUSTER_TRY(BringUpToDate(*store.db_, store.log_, place, upgrade));
  MUSTER_TRY(store.db_->SealAll(key_dir, store.log_));
  return store;
}

Result<Store> Store::OpenToFollow(std::unique_ptr<Database> db, const std::string& place,
                                  const std::string& key_dir) {
  auto sealed = std::make_unique<SealedDatabase>(std::move(db));
  auto log = CommitLog::Open(*sealed);
  if (!log.ok()) return log.error().At(place);
  if (const Status loaded = sealed->LoadKey(key_dir); !loaded.ok())
    return loaded.error().At(Format("{} is of cluster {}", place, log->position().cluster()));
  return Store(std::move(sealed), std::move(*log));
}

Status Store::Lead(uint64_t term, CommitLog::Replicate replicate, const std::string& place,
                   const Upgrade& upgrade) {
  log_.Lead(term, std::move(replicate));
  return BringUpToDate(*db_, log_, place, upgrade);
}

Status Store::Commit(std::span<const pb::Record> records) {
  MUSTER_ASSIGN(pb::Commit commit, ToCommit(*db_, records));
  return log_.Append(std::move(commit));
}

Result<Store> Store::OpenReadOnly(const std::string& dir, const std::string& key_dir) {
  if (!Exists(dir + "/CURRENT"))
    return Error{ErrorCode::kNotFound, (IsDirectory(dir) ? dir + "/CURRENT" : dir) + " is missing"};
  MUSTER_ASSIGN(std::unique_ptr<Database> db, OpenRocksDb(dir, OpenMode::kReadOnly));
  return OpenToFollow(std::move(db), dir, key_dir);
}

bool Store::HasTombstone(uint64_t job) const { return db_->Get(TombstoneKey(job)).ok(); }

Result<pb::RequestRecord> Store::Request(const std::string& key) const {
  return Get<pb::RequestRecord>(*db_, "request/" + key);
}

Result<std::vector<FinishedJob>> Store::FinishedJobs() const {
  std::vector<FinishedJob> jobs;
  MUSTER_TRY(Scan(*db_, {"finished/"}, [&](std::string_view key, std::string_view value) {
    FinishedJob& job =
        jobs.emplace_back(FinishedJob{TrailingNumber(key), static_cast<int64_t>(TrailingNumber(value))});
    value.remove_suffix(kNumberBytes);
    if (value.size() > kNumberBytes) job.ended_uptime_ms = TrailingNumber(value);
    job.logs_expired = value.starts_with(kWithoutLogs);
    job.has_files = job.logs_expired || value.starts_with(kWithFiles);
    return Status();
  }));
  std::ranges::stable_sort(
      jobs, {}, [](const FinishedJob& job) { return std::pair(job.ended_uptime_ms, job.ended_micros); });
  return jobs;
}

Status Store::VisitFinishedJobs(size_t limit, const std::function<bool(const pb::JobRecord&)>& visit) const {
  Status failure;
  if (limit == 0) return {};
  const Database::Scan scan = db_->MakeScan({FinishedKey(0), FinishedKey(UINT64_MAX), true});
  MUSTER_TRY(scan([&](std::string_view key, std::string_view) {
    const auto job = Job(TrailingNumber(key));
    if (!job.ok() && !IsMissing(job)) failure = job.error();
    return failure.ok() && (!job.ok() || visit(*job)) && --limit > 0;
  }));
  return failure;
}

Store::UsageScan Store::Usage(int64_t from_hour, int64_t until_hour) const {
  const auto key_of = [](int64_t hour) { return kUsagePrefix + Number(std::max<int64_t>(hour, 0)); };
  return [scan = db_->MakeScan({key_of(from_hour), key_of(until_hour)})](const auto& visit) -> Status {
    Status visited;
    MUSTER_TRY(scan([&](std::string_view, std::string_view value) {
      const auto record = Parse<pb::UsageRecord>(value);
      visited = record.ok() ? visit(*record) : record.error();
      return visited.ok();
    }));
    return visited;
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

Result<std::map<uint64_t, std::vector<std::string>>> Store::Trees(const std::string& owner) const {
  std::map<uint64_t, std::vector<std::string>> trees;
  MUSTER_TRY(Scan(*db_, {TreesPrefix(owner)}, [&](std::string_view key, std::string_view value) -> Status {
    MUSTER_ASSIGN(const pb::TreeList list, Parse<pb::TreeList>(value));
    trees[TrailingNumber(key)].assign(list.trees().begin(), list.trees().end());
    return {};
  }));
  return trees;
}

Result<pb::DataSet> Store::DataSet(const std::string& owner, const std::string& name) const {
  return Get<pb::DataSet>(*db_, DataSetPrefix(owner) + name);
}

Result<std::vector<pb::DataSet>> Store::DataSets() const { return List<pb::DataSet>(*db_, {"data/"}); }

Result<pb::MemberRecord> Store::Member(const std::string& node) const {
  return Get<pb::MemberRecord>(*db_, "member/" + node);
}

Result<pb::JobRecord> Store::Job(uint64_t id) const { return Get<pb::JobRecord>(*db_, JobKey(id)); }

Result<pb::JobRecord> Store::NewestJobNamed(const std::string& user, const std::string& name) const {
  MUSTER_ASSIGN(const std::vector<uint64_t> inverted,
                ListNumbers(*db_, {.prefix = NamePrefix(user, name), .limit = 1}));
  if (inverted.empty()) return NoSuchKey();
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
  MUSTER_ASSIGN(const std::string id, db_->Get(ElementsPrefix(array) + Number(index)));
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

Result<pb::UserRecord> Store::User(const std::string& name) const {
  return Get<pb::UserRecord>(*db_, "user/" + name);
}

Result<std::vector<pb::OutgoingRecord>> Store::Outgoing() const {
  return List<pb::OutgoingRecord>(*db_, {"outgoing/"});
}

Result<pb::NotifyRecord> Store::Notify(const std::string& user) const {
  return Get<pb::NotifyRecord>(*db_, "notify/" + user);
}

Result<pb::RightsRecord> Store::Rights() const { return Get<pb::RightsRecord>(*db_, kRightsKey); }

Result<pb::HookProgress> Store::HookProgress() const { return Get<pb::HookProgress>(*db_, kHooksKey); }

Result<pb::ConfigRecord> Store::Config() const { return Get<pb::ConfigRecord>(*db_, kConfigKey); }

Result<std::vector<pb::UserRecord>> Store::Users() const { return List<pb::UserRecord>(*db_, {"user/"}); }

Result<std::vector<pb::NodeRecord>> Store::FormerNodes() const {
  return List<pb::NodeRecord>(*db_, {"former/"});
}

Result<std::vector<pb::Reservation>> Store::Reservations() const {
  return List<pb::Reservation>(*db_, {"reservation/"});
}

Status Store::VisitAudit(uint64_t before, const std::function<bool(const pb::AuditEntry&)>& visit) const {
  Status failure;
  MUSTER_TRY(
      db_->MakeScan({AuditKey(0), AuditKey(before), true})([&](std::string_view, std::string_view value) {
        const auto entry = Parse<pb::AuditEntry>(value);
        if (!entry.ok()) failure = entry.error();
        return entry.ok() && visit(*entry);
      }));
  return failure;
}

}  // namespace muster::store
