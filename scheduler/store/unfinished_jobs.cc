#include "scheduler/store/unfinished_jobs.h"

#include "scheduler/store/keys.h"

namespace muster::store {

Status UnfinishedJobs::Load(const Store& store) {
  MUSTER_ASSIGN(const std::vector<uint64_t> ids, store.UnfinishedJobIds());
  for (const uint64_t id : ids) {
    MUSTER_ASSIGN(jobs_[id], store.Job(id));
  }
  return {};
}

void UnfinishedJobs::Note(const pb::Commit& commit) {
  for (const pb::Commit::Write& write : commit.writes()) {
    if (!write.key().starts_with("job/")) continue;
    const uint64_t id = TrailingNumber(write.key());
    if (!write.has_value() || !jobs_[id].ParseFromString(write.value()) || jobs_[id].has_ended_at())
      jobs_.erase(id);
  }
}

std::vector<pb::JobRecord> UnfinishedJobs::Take() {
  std::vector<pb::JobRecord> jobs;
  jobs.reserve(jobs_.size());
  for (auto& [id, job] : std::exchange(jobs_, {})) jobs.push_back(std::move(job));
  return jobs;
}

}  // namespace muster::store
