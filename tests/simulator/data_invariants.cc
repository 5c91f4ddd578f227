// The invariants of what the scheduler keeps beside its core: finished jobs, files and experiments.
#include <algorithm>

#include "common/base/timestamps.h"
#include "filetree/saves/job_state.h"
#include "tests/simulator/invariants.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {
namespace {

// Returns the tree's entries.
trees::Entries CheckWhole(const blobs::BlobStore& blobs, const pb::JobRecord& job, const std::string& tree) {
  auto entries = blobs.Read(job.user(), tree);
  Expect(entries.ok(), 13, "a tree of job {} is missing", job.id());
  for (const auto& [path, entry] : *entries) {
    for (const std::string& blob : entry.blobs())
      Expect(blobs.Get(job.user(), {blob}).ok(), 13, "the content of {} of job {} is missing", path,
             job.id());
  }
  return std::move(*entries);
}

}  // namespace

void CheckRemoval(const Truth& truth, const pb::Removal& removal, uint64_t kept_jobs) {
  const auto known = truth.known_jobs.find(removal.job());
  const pb::JobRecord job = known == truth.known_jobs.end() ? pb::JobRecord() : known->second;
  for (const uint64_t id : {removal.job(), removal.array(), job.spec().trial().experiment()}) {
    if (truth.removals_asked.contains(id)) return;
  }
  Expect(job.has_ended_at(), 14, "job {} expires before its end", removal.job());
  Expect(!truth.saved_outputs.contains(job.id()), 14, "job {} expires with its outputs", job.id());
  const auto is_newer = [&](const auto& each) {
    return each.first != job.id() && each.second >= job.ended_uptime_ms() &&
           truth.known_jobs.at(each.first).user() == job.user();
  };
  Expect(truth.ended_uptime_ms.size() > kept_jobs, 14, "job {} expires although at most {} have ended",
         job.id(), kept_jobs);
  // Whoever has the most has at least an equal part.
  std::set<std::string> users;
  for (const auto& [id, uptime] : truth.ended_uptime_ms) users.insert(truth.known_jobs.at(id).user());
  const uint64_t part = kept_jobs / users.size();
  Expect(std::cmp_greater_equal(std::ranges::count_if(truth.ended_uptime_ms, is_newer), part), 14,
         "job {} expires although it is among its user's newest {}", job.id(), part);
}

void CheckNothingIsOverdue(const Truth& truth, uint64_t kept_jobs) {
  std::set<uint64_t> arrays_with_elements;
  for (const auto& [id, job] : truth.disk.jobs) arrays_with_elements.insert(job.array());
  const auto may_expire = [&](const auto& each) {
    return each.second.output_tree().empty() && !arrays_with_elements.contains(each.first);
  };
  Expect(std::cmp_less_equal(std::ranges::count_if(truth.disk.jobs, may_expire), kept_jobs), 14,
         "more than {} finished jobs without files are kept", kept_jobs);
}

void CheckFiles(const Truth& truth, const blobs::BlobStore& blobs) {
  for (const auto& [id, job] : truth.disk.jobs) {
    CheckWhole(blobs, job, job.spec().snapshot());
    for (const std::string& tree : saves::TreesOf(job.files())) CheckWhole(blobs, job, tree);
    const trees::Entries outputs = CheckWhole(blobs, job, job.output_tree());
    if (!truth.saved_outputs.contains(id)) continue;
    for (const std::string& path : truth.saved_outputs.at(id))
      Expect(outputs.contains(path), 13, "job {} has lost its saved output {}", id, path);
  }
}

void CheckExperiments(const Truth& truth) {
  std::map<uint64_t, uint32_t> unfinished;
  for (const auto& [key, trial] : truth.disk.trials) {
    const auto experiment = truth.disk.experiments.find(trial.experiment());
    if (experiment == truth.disk.experiments.end()) continue;
    const pb::Search& search = experiment->second.spec().tune();
    Expect(truth.known_jobs.contains(trial.job()), 16, "trial {} is stored without its job", trial.number());
    unfinished[trial.experiment()] += trial.has_ended_at() ? 0 : 1;
    Expect(trial.number() <= search.max_trials() && unfinished[trial.experiment()] <= search.parallel(), 16,
           "experiment {} is over a budget", trial.experiment());
    // A model node reports the job's id as its loss.
    Expect(!trial.has_score() || trial.score() == static_cast<double>(trial.job()), 16,
           "trial {} has another job's score", trial.number());
  }
  for (const auto& [id, job] : truth.disk.jobs) {
    const pb::TrialTag& tag = job.spec().trial();
    const auto trial = truth.disk.trials.find({tag.experiment(), tag.number()});
    Expect(!job.spec().has_trial() || (trial != truth.disk.trials.end() && trial->second.job() == id), 16,
           "job {} is stored without its trial", id);
  }
}

}  // namespace muster::sim
