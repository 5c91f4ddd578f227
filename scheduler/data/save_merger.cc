#include "scheduler/data/save_merger.h"

#include "filetree/saves/job_state.h"
#include "jobspec/model/spec.h"

namespace muster::scheduler {

const pb::JobRecord* FindAttempt(const Engine& engine, uint64_t job, const std::string& attempt_uid) {
  const auto found = engine.uncommitted().jobs.find(job);
  return found == engine.uncommitted().jobs.end() || jobspec::IsFinal(found->second.state()) ||
                 found->second.attempt().uid() != attempt_uid
             ? nullptr
             : &found->second;
}

Error NotNewestAttempt() { return {ErrorCode::kDenied, "this is no replica of the job's newest attempt"}; }

void SaveMerger::Add(uint64_t job, std::string attempt_uid, Work work, Done done) {
  tasks_[job].push_back({std::move(attempt_uid), std::move(work), std::move(done)});
  if (tasks_[job].size() == 1) RunNext(job);
}

void SaveMerger::RunNext(uint64_t id) {
  struct Outcome {
    Status status;
    core::FilesMerged merged;
    std::vector<std::string> held;
  };
  const Task& task = tasks_.at(id).front();
  const pb::JobRecord* record = FindAttempt(engine_, id, task.attempt_uid);
  if (record == nullptr) return Finish(id, NotNewestAttempt());
  const auto merge = [job = *record, work = task.work, &parts = blobs_.parts()](blobs::BlobStore& store) {
    blobs::TreeCache trees(store, parts, job.user());
    Outcome outcome{.merged = {job.id(), job.attempt().uid(), saves::StateOf(job)}};
    outcome.status = work(trees, job, outcome.merged);
    outcome.held = trees.written();
    if (!trees.damage().empty())
      outcome.merged.trouble = "files that were saved earlier may be missing: " + trees.damage();

    return outcome;
  };
  blobs_.Run(Blobs::Lane::kLists, {record->user(), id}, merge,
             [this, id, user = record->user()](Outcome outcome) {
               const Status applied =
                   outcome.status.ok() ? engine_.Apply(std::move(outcome.merged)) : outcome.status;
               blobs_.Release(Blobs::TreesOf(user, outcome.held));
               const bool is_outdated =
                   outcome.status.ok() && !applied.ok() && applied.error().code == ErrorCode::kConflict;
               is_outdated ? RunNext(id) : Finish(id, applied);
             });
}

void SaveMerger::Finish(uint64_t job, const Status& status) {
  engine_.AfterCommit([this, job, status] {
    std::deque<Task>& tasks = tasks_.at(job);
    // The task stays in front meanwhile, so that one which `done` adds waits its turn.
    tasks.front().done(status);
    tasks.pop_front();
    tasks.empty() ? (void)tasks_.erase(job) : RunNext(job);
  });
}

}  // namespace muster::scheduler
