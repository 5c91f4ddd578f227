#include "scheduler/recovery/salvage.h"

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "jobspec/model/array.h"

namespace muster::scheduler {
namespace {

constexpr size_t kRecordsPerCommit = 1000;

Result<std::vector<pb::Record>> RecordsOf(const store::Store& store, pb::JobRecord job) {
  std::vector<pb::Record> records(1);
  records[0].mutable_payload()->set_job(job.id());
  MUSTER_ASSIGN(*records[0].mutable_payload()->mutable_payload(), store.Payload(job.id()));
  for (uint32_t number = 0; number <= job.attempt().number(); ++number) {
    MUSTER_ASSIGN(std::vector<pb::StepRecord> steps, store.Steps(job.id(), number, 0));
    for (pb::StepRecord& step : steps) *records.emplace_back().mutable_step() = std::move(step);
    if (number == job.attempt().number()) break;
    pb::AttemptRecord& past = *records.emplace_back().mutable_attempt();
    past.set_job(job.id());
    MUSTER_ASSIGN(*past.mutable_attempt(), store.PastAttempt(job.id(), number));
  }
  MUSTER_ASSIGN(std::vector<pb::Event> events, store.JobEvents(job.id()));
  job.clear_event_count();
  for (pb::Event& event : events) {
    pb::EventRecord& record = *records.emplace_back().mutable_event();
    record.set_job(job.id());
    record.set_ordinal(job.event_count());
    *record.mutable_event() = std::move(event);
    job.set_event_count(job.event_count() + 1);
  }
  *records.emplace_back().mutable_job() = std::move(job);
  return records;
}

Status TakeNewestFiles(const store::Store& replaced, const store::Store& restored,
                       std::vector<pb::Record>& records) {
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, restored.UnfinishedJobIds());
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(pb::JobRecord job, restored.Job(id));
    const auto later = replaced.Job(id);
    if (!later.ok() || later->files().version() <= job.files().version()) continue;
    pb::FileState files = saves::StateOf(*later);
    if (later->attempt().uid() != job.attempt().uid() || later->attempt().has_ended_at()) {
      files.clear_ending();
      files.clear_finals();
    }
    saves::SetState(job, std::move(files));
    job.set_has_kept_files(later->has_kept_files());
    if (later->has_ended_at()) {
      job.mutable_files()->add_troubles(
          Format("a restore has taken it back to before its end ({}), and its files are from that end",
                 later->message()));
      for (pb::Replica& replica : *job.mutable_attempt()->mutable_replicas()) replica.clear_unsaved();
    }
    *records.emplace_back().mutable_job() = std::move(job);
  }
  return {};
}

// A restore must not give back rights that were taken away, nor erase who did what. What the replaced store
// can no longer read is passed over.
Status TakeWithdrawnRights(const store::Store& replaced, const store::Store& restored,
                           std::vector<pb::Record>& records) {
  if (const auto users = replaced.Users(); users.ok()) {
    for (const pb::UserRecord& user : *users) *records.emplace_back().mutable_user() = user;
  }
  MUSTER_ASSIGN(const std::vector<pb::TokenRecord> tokens, restored.Tokens("", SIZE_MAX));
  for (const pb::TokenRecord& token : tokens) {
    if (const auto later = replaced.Token(token.sha256()); later.ok() && later->revoked())
      *records.emplace_back().mutable_token() = *later;
  }
  int64_t newest = 0;
  MUSTER_TRY(restored.VisitAudit(UINT64_MAX, [&](const pb::AuditEntry& entry) {
    newest = ToMicros(entry.time());
    return false;
  }));
  const auto first = std::ssize(records);
  (void)replaced.VisitAudit(UINT64_MAX, [&](const pb::AuditEntry& entry) {
    if (ToMicros(entry.time()) <= newest) return false;
    *records.emplace_back().mutable_audit() = entry;
    return true;
  });
  std::reverse(records.begin() + first, records.end());
  return {};
}

// Its nodes may be gone, or unknown to the backup.
void TakeOffItsNodes(pb::JobRecord& job) {
  job.clear_allocation();
  job.clear_spares();
  job.clear_lent();
  job.clear_claim();
  job.clear_preemptor();
  job.clear_held_since();
  job.set_state(pb::JobState::PENDING);
  if (!job.has_attempt() || job.attempt().phase() == pb::Attempt::ENDED) return;
  pb::Attempt& attempt = *job.mutable_attempt();
  attempt.set_phase(pb::Attempt::ENDED);
  attempt.set_logs_incomplete(true);
  attempt.clear_steps();
  *attempt.mutable_ended_at() = attempt.placed_at();
}

class JobCopier {
 public:
  JobCopier(const store::Store& replaced, store::Store& restored, uint64_t last_job)
      : replaced_(replaced),
        restored_(restored),
        last_job_(last_job),
        is_later_(replaced.position().epoch() == restored.position().epoch() &&
                  replaced.position().index() > restored.position().index()) {}

  Result<size_t> Run() {
    const auto ids = replaced_.JobIds(0, SIZE_MAX);
    for (const uint64_t id : ids.ok() ? *ids : std::vector<uint64_t>()) {
      if (auto job = replaced_.Job(id); job.ok() && IsNews(*job)) Copy(std::move(*job));
      if (records_.size() >= kRecordsPerCommit) MUSTER_TRY(restored_.Commit(std::exchange(records_, {})));
    }
    for (auto& [id, array] : arrays_) *records_.emplace_back().mutable_job() = std::move(array.record);
    MUSTER_TRY(restored_.Commit(records_));
    return copied_.size();
  }

 private:
  // An array that the backup has as unfinished, and its elements' states in the replaced store.
  struct Array {
    pb::JobRecord record;
    jobspec::Array indices;
    std::string later_elements;
  };

  [[nodiscard]] bool IsNews(const pb::JobRecord& job) const {
    if (job.id() > last_job_) return true;
    const auto earlier = restored_.Job(job.id());
    if (!earlier.ok() || !earlier->has_ended_at()) return false;
    return job.attempt().number() > earlier->attempt().number() ||
           (is_later_ && (!job.has_ended_at() || job.ended_uptime_ms() > earlier->ended_uptime_ms()));
  }

  void Copy(pb::JobRecord job) {
    // Its experiment does not know of it.
    if (job.id() > last_job_) job.mutable_spec()->clear_trial();
    if (!job.has_ended_at()) TakeOffItsNodes(job);
    auto more = RecordsOf(replaced_, job);
    if (!more.ok()) return;
    if (job.array() != 0 && !copied_.contains(job.array()) && !TellArray(job))
      more->back().mutable_job()->clear_array();
    copied_.insert(job.id());
    std::ranges::move(*more, std::back_inserter(records_));
  }

  // Keeps the array from running the element again. Returns false if the array has no place for it.
  bool TellArray(const pb::JobRecord& element) {
    if (!arrays_.contains(element.array())) {
      const auto array = restored_.Job(element.array());
      const auto later = replaced_.Job(element.array());
      if (!array.ok() || !later.ok() || array->has_ended_at()) return false;
      arrays_[array->id()] = {*array, *jobspec::ParseArray(array->spec().array()), later->elements()};
    }
    Array& array = arrays_.at(element.array());
    const size_t position = *array.indices.PositionOf(element.array_index());
    char& state = array.record.mutable_elements()->at(position);
    if (element.id() > last_job_ && state != jobspec::element::kUnstarted) return false;
    state = array.later_elements.at(position);
    array.record.set_highest_exit_code(std::max(array.record.highest_exit_code(), element.exit_code()));
    return true;
  }

  const store::Store& replaced_;
  store::Store& restored_;
  // Of the backup.
  const uint64_t last_job_;
  // The replaced store continues the backup's, with no restore between them.
  const bool is_later_;
  std::vector<pb::Record> records_;
  std::set<uint64_t> copied_;
  std::map<uint64_t, Array> arrays_;
};

}  // namespace

Result<size_t> SalvageResults(const store::Store& replaced, store::Store& restored) {
  MUSTER_ASSIGN(const pb::ClusterRecord cluster, restored.Cluster());
  if (replaced.position().cluster() != cluster.id()) return size_t{0};
  JobCopier copier(replaced, restored, cluster.last_job());
  std::vector<pb::Record> records;
  MUSTER_TRY(TakeNewestFiles(replaced, restored, records));
  MUSTER_TRY(TakeWithdrawnRights(replaced, restored, records));
  MUSTER_TRY(restored.Commit(records));
  return copier.Run();
}

}  // namespace muster::scheduler
