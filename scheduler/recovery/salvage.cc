#include "scheduler/recovery/salvage.h"

#include "filetree/saves/job_state.h"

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
    *records.emplace_back().mutable_job() = std::move(job);
  }
  return {};
}

}  // namespace

Result<size_t> SalvageResults(const store::Store& replaced, store::Store& restored) {
  MUSTER_ASSIGN(const pb::ClusterRecord cluster, restored.Cluster());
  if (replaced.position().cluster() != cluster.id()) return size_t{0};
  std::vector<pb::Record> records;
  MUSTER_TRY(TakeNewestFiles(replaced, restored, records));
  std::set<uint64_t> salvaged;
  const auto ids = replaced.JobIds(cluster.last_job(), SIZE_MAX);
  for (const uint64_t id : ids.ok() ? *ids : std::vector<uint64_t>()) {
    auto job = replaced.Job(id);
    if (!job.ok() || !job->has_ended_at()) continue;
    // Its experiment, or its array, does not know of it.
    job->mutable_spec()->clear_trial();
    if (!salvaged.contains(job->array())) job->clear_array();
    auto more = RecordsOf(replaced, std::move(*job));
    if (!more.ok()) continue;
    salvaged.insert(id);
    std::ranges::move(*more, std::back_inserter(records));
    if (records.size() >= kRecordsPerCommit) MUSTER_TRY(restored.Commit(std::exchange(records, {})));
  }
  MUSTER_TRY(restored.Commit(records));
  return salvaged.size();
}

}  // namespace muster::scheduler
