#include "scheduler/store/batch.h"

#include <map>
#include <set>

#include "common/base/timestamps.h"
#include "scheduler/store/keys.h"
#include "scheduler/store/references.h"
#include "scheduler/store/store.h"

namespace muster::store {
namespace {

std::string DataSetKey(const pb::DataSet& set) { return DataSetPrefix(OwnerOf(set)) + set.name(); }

class Batch {
 public:
  Batch(const Database& db, std::span<const pb::Record> records) : db_(db) {
    for (const pb::Record& record : records) {
      if (record.has_removal()) removed_.insert(record.removal().job());
    }
  }

  Status Add(const pb::Record& record) {
    if (const std::optional<Reference> reference = ReferenceOf(record)) AddReference(*reference);
    switch (record.change_case()) {
      case pb::Record::kCluster:
        Put(kClusterKey, record.cluster());
        commit_.mutable_position()->set_cluster(record.cluster().id());
        commit_.mutable_position()->set_epoch(record.cluster().epoch());
        break;
      case pb::Record::kJob:
        AddJob(record.job());
        break;
      case pb::Record::kPayload:
        return AddPayload(record.payload());
      case pb::Record::kStep:
        AddStep(record.step());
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
        Delete(RemovalKey(record.swept()));
        break;
      case pb::Record::kNode:
        Put("node/" + record.node().name(), record.node());
        break;
      case pb::Record::kNodeRemoved:
        Delete("node/" + record.node_removed());
        Delete("member/" + record.node_removed());
        break;
      case pb::Record::kAuthority:
        Put(kAuthorityKey, record.authority());
        break;
      case pb::Record::kToken:
        Put("token/" + record.token().sha256(), record.token());
        break;
      case pb::Record::kTokenRemoved:
        Delete("token/" + record.token_removed());
        break;
      case pb::Record::kSecret:
        AddSecret(record.secret());
        break;
      case pb::Record::kMember:
        Put("member/" + record.member().node(), record.member());
        break;
      case pb::Record::kRequest:
        AddRequest(record.request());
        break;
      case pb::Record::kExperiment:
        AddExperiment(record.experiment());
        break;
      case pb::Record::kTrial:
        Put(TrialsPrefix(record.trial().experiment()) + Number(record.trial().number()), record.trial());
        break;
      case pb::Record::kExperimentRemoved:
        RemoveExperiment(record.experiment_removed());
        break;
      case pb::Record::kUsage:
        return AddUsage(record.usage());
      case pb::Record::kEventsDropped:
        return DeleteAll("event/");
      case pb::Record::kUser:
        Put("user/" + record.user().name(), record.user());
        break;
      case pb::Record::kAudit:
        return AddAudit(record.audit());
      case pb::Record::kReservation:
        Put("reservation/" + record.reservation().name(), record.reservation());
        break;
      case pb::Record::kReservationRemoved:
        Delete("reservation/" + record.reservation_removed());
        break;
      case pb::Record::kFormerNode:
        Put("former/" + record.former_node().name(), record.former_node());
        break;
      case pb::Record::kFormerNodeRemoved:
        Delete("former/" + record.former_node_removed());
        break;
      case pb::Record::kRights:
        Put(kRightsKey, record.rights());
        break;
      case pb::Record::kNotify:
        Put("notify/" + record.notify().user(), record.notify());
        break;
      case pb::Record::kOutgoing:
        Put("outgoing/" + Number(record.outgoing().id()), record.outgoing());
        break;
      case pb::Record::kOutgoingRemoved:
        Delete("outgoing/" + Number(record.outgoing_removed()));
        break;
      case pb::Record::kDataSet:
        Put(DataSetKey(record.data_set()), record.data_set());
        break;
      case pb::Record::kDataSetRemoved:
        Delete(DataSetKey(record.data_set_removed()));
        break;
      case pb::Record::kHookProgress:
        Put(kHooksKey, record.hook_progress());
        break;
      case pb::Record::kConfig:
        Put(kConfigKey, record.config());
        break;
      case pb::Record::CHANGE_NOT_SET:
        MUSTER_CHECK(false);
    }
    return {};
  }

  pb::Commit Finish() && {
    for (const auto& [key, sum] : usage_) Put(key, sum);
    return std::move(commit_);
  }

 private:
  void Put(std::string key, std::string value) { store::Put(commit_, std::move(key), std::move(value)); }
  void Put(std::string key, const google::protobuf::MessageLite& value) {
    Put(std::move(key), value.SerializeAsString());
  }
  void Delete(std::string key) { store::Delete(commit_, std::move(key)); }

  void AddJob(const pb::JobRecord& job) {
    Put(JobKey(job.id()), job);

    if (job.array() == 0) Put(NameKey(job.user(), job.spec().name(), job.id()), "");
    if (job.array() != 0) Put(ElementsPrefix(job.array()) + Number(job.array_index()), Number(job.id()));
    if (job.has_ended_at()) {
      Delete(UnfinishedKey(job.id()));
      const bool has_files = job.has_kept_files() || !job.output_tree().empty() || job.files().has_aside() ||
                             !job.files().saved().files().workspace().empty() ||
                             (job.files_dir().empty() && !job.checkpoint_tree().empty());
      const bool logs_expired = job.first_logged_attempt() > job.attempt().number();
      Put(FinishedKey(job.id()), (logs_expired ? kWithoutLogs
                                  : has_files  ? kWithFiles
                                               : kWithoutFiles) +
                                     Number(job.ended_uptime_ms()) + Number(ToMicros(job.ended_at())));
    } else {
      Delete(FinishedKey(job.id()));
      Put(UnfinishedKey(job.id()), "");
    }
  }

  Status AddPayload(const pb::PayloadRecord& record) {
    const auto [entry, is_new] =
        payloads_.try_emplace(record.copy_of() != 0 ? record.copy_of() : record.job());
    if (record.copy_of() == 0) entry->second = record.payload().SerializeAsString();
    if (record.copy_of() != 0 && is_new) {
      MUSTER_ASSIGN(entry->second, db_.Get(PayloadKey(record.copy_of())));
    }
    Put(PayloadKey(record.job()), entry->second);
    return {};
  }

  void AddStep(const pb::StepRecord& step) {
    if (!removed_.contains(step.job())) Put(StepKey(step.job(), step.attempt(), step.number()), step);
  }

  void AddExperiment(const pb::ExperimentRecord& experiment) {
    Put(ExperimentKey(experiment.id()), experiment);
    Put(OwnedPrefix(experiment.user()) + Number(experiment.id()), experiment.spec().name());
  }

  void RemoveExperiment(const pb::ExperimentRecord& experiment) {
    const uint64_t id = experiment.id();
    for (const std::string& key :
         {ExperimentKey(id), PayloadKey(id), OwnedPrefix(experiment.user()) + Number(id)}) {
      Delete(key);
    }
    for (uint32_t trial = 1; trial <= experiment.counts().total(); ++trial)
      Delete(TrialsPrefix(id) + Number(trial));
  }

  void AddReference(const Reference& reference) {
    const std::string key = TreesPrefix(reference.owner) + Number(reference.referrer);
    if (reference.trees.empty()) return Delete(key);
    pb::TreeList list;
    list.mutable_trees()->Assign(reference.trees.begin(), reference.trees.end());
    Put(key, list);
  }

  Status AddUsage(const pb::UsageRecord& more) {
    const std::string key = kUsagePrefix + Number(more.hour()) + more.user() + '\0' + more.project();
    const auto [entry, is_new] = usage_.try_emplace(key, more);
    const Result<pb::UsageRecord> other = is_new ? Get<pb::UsageRecord>(db_, key) : more;
    if (IsMissing(other)) return {};
    MUSTER_TRY(other);
    pb::UsageRecord& sum = entry->second;
    sum.set_gpu_ms(sum.gpu_ms() + other->gpu_ms());
    sum.set_starting_gpu_ms(sum.starting_gpu_ms() + other->starting_gpu_ms());
    sum.set_hung_gpu_ms(sum.hung_gpu_ms() + other->hung_gpu_ms());
    sum.set_lost_gpu_ms(sum.lost_gpu_ms() + other->lost_gpu_ms());
    sum.set_cpu_ms(sum.cpu_ms() + other->cpu_ms());
    sum.set_weighted_ms(sum.weighted_ms() + other->weighted_ms());
    sum.set_jobs(sum.jobs() + other->jobs());
    return {};
  }

  Status AddAudit(pb::AuditEntry entry) {
    if (last_audit_ == 0) {
      MUSTER_TRY(db_.MakeScan({AuditKey(0), AuditKey(UINT64_MAX), true})(
          [&](std::string_view key, std::string_view) {
            last_audit_ = TrailingNumber(key);
            return false;
          }));
    }
    entry.set_sequence(++last_audit_);
    Put(AuditKey(last_audit_), entry);
    return {};
  }

  void AddSecret(const pb::SecretRecord& secret) {
    const std::string key = SecretPrefix(secret.user()) + secret.name();
    if (secret.has_value()) return Put(key, secret);
    Delete(key);
  }

  void AddAttempt(const pb::AttemptRecord& past) {
    if (!removed_.contains(past.job())) {
      Put(AttemptPrefix(past.job()) + Number(past.attempt().number()), past.attempt());
    }
  }

  void AddEvent(const pb::EventRecord& record) {
    const uint64_t sequence = record.event().sequence();
    Put(EventKey(sequence), record.event());
    if (sequence > kKeptEvents) Delete(EventKey(sequence - kKeptEvents));
    if (record.job() == 0 || removed_.contains(record.job())) return;
    Put(HistoryPrefix(record.job()) + Number(record.ordinal()), record.event());
    if (record.ordinal() >= kFirstJobEvents + kLastJobEvents) {
      Delete(HistoryPrefix(record.job()) + Number(record.ordinal() - kLastJobEvents));
    }
  }

  void AddRequest(const pb::RequestRecord& request) {
    Put("request/" + request.key(), request);
    // A ring of slots, each of which names the key that it keeps alive.
    const std::string slot = "slot/" + Number(request.sequence() % kKeptRequests);
    if (request.sequence() > kKeptRequests) {
      if (const auto displaced = db_.Get(slot); displaced.ok()) Delete("request/" + *displaced);
    }
    Put(slot, request.key());
  }

  Status AddRemoval(const pb::Removal& removal) {
    const uint64_t job = removal.job();
    for (const std::string& key : {JobKey(job), UnfinishedKey(job), FinishedKey(job), PayloadKey(job),
                                   NameKey(removal.user(), removal.name(), job)}) {
      Delete(key);
    }
    Put(RemovalKey(job), removal);
    if (removal.may_be_on_nodes()) Put(TombstoneKey(job), "");
    if (removal.array() != 0) Delete(ElementsPrefix(removal.array()) + Number(removal.array_index()));
    MUSTER_TRY(DeleteAll(AttemptPrefix(job)));
    MUSTER_TRY(DeleteAll(StepsPrefix(job)));
    return DeleteAll(HistoryPrefix(job));
  }

  Status DeleteAll(const std::string& prefix) {
    return Scan(db_, {prefix}, [this](std::string_view key, std::string_view) {
      Delete(std::string(key));
      return Status();
    });
  }

  const Database& db_;
  pb::Commit commit_;
  // A scan cannot see this batch, so nothing is put that it would have to find.
  std::set<uint64_t> removed_;
  // Nor can a read, and an array may be submitted in the batch that starts its elements.
  std::map<uint64_t, std::string> payloads_;
  std::map<std::string, pb::UsageRecord> usage_;
  uint64_t last_audit_ = 0;
};

}  // namespace

Result<pb::Commit> ToCommit(const Database& db, std::span<const pb::Record> records) {
  Batch batch(db, records);
  for (const pb::Record& record : records) MUSTER_TRY(batch.Add(record));
  return std::move(batch).Finish();
}

}  // namespace muster::store
