// One experiment's trials, and every decision about them. Like the core, it has no I/O, clock or threads.
#pragma once

#include <optional>
#include <set>

#include "common/base/result.h"
#include "proto/store.pb.h"
#include "scheduler/tuning/suggest.h"

namespace muster::tuning {

bool HasEnded(const pb::ExperimentRecord& experiment);
// Whether `one` comes before `other` in a table: better score first, then running trials, then by number.
bool RanksAbove(const pb::Search& search, const pb::TrialRecord& one, const pb::TrialRecord& other);

class Study {
 public:
  // What the caller must store, cancel and remove. Get it from TakeEffects after any of the calls below.
  struct Effects {
    std::vector<pb::Record> records;
    std::vector<uint64_t> jobs_to_cancel;
    std::vector<uint64_t> jobs_to_remove = {};
  };

  // `trials` must be all of the experiment's trials, in order of number.
  Study(pb::ExperimentRecord record, std::vector<pb::TrialRecord> trials);

  [[nodiscard]] bool WantsTrial() const;
  [[nodiscard]] std::vector<Observation> Observations() const;
  // Records a new trial, which runs as `job`.
  void Begin(const Suggestion& suggestion, uint64_t job, int64_t now_micros);
  // Takes the metrics of a running trial, and may stop it early. For that, the objective must have its
  // points.
  void Observe(uint32_t trial, const pb::MetricList& metrics);
  // Ends a trial whose job has ended. `job` is null if the job has been removed.
  void Conclude(uint32_t trial, const pb::JobRecord* job, const Result<pb::MetricList>& metrics,
                int64_t now_micros);

  // Starts no more trials. Once the running trials have ended, the experiment's state becomes `outcome`. Does
  // nothing if an outcome has already been chosen.
  void WindDown(pb::ExperimentState::Value outcome, std::string message);
  void CancelUnfinished();
  // Has the trials' jobs removed, and the experiment deleted once it has ended.
  void Remove();
  // Replaces the search, to change its budgets, and restarts the experiment if it has ended. A refusal
  // changes nothing.
  Status Update(pb::Search search);
  // Sets the message that tells users what the experiment is waiting for.
  void SetMessage(const std::string& message);

  // Returns the effects since the last call. Also ends an experiment that is winding down and has no running
  // trial. Jobs past `most_jobs` are left for later calls.
  Effects TakeEffects(int64_t now_micros, size_t most_jobs = SIZE_MAX);
  [[nodiscard]] bool has_jobs_left() const { return !jobs_to_cancel_.empty() || !jobs_to_remove_.empty(); }

  [[nodiscard]] const pb::ExperimentRecord& record() const { return record_; }
  [[nodiscard]] const pb::Search& search() const { return record_.spec().tune(); }
  // The unfinished trials have their metrics so far, which may be newer than those in the store.
  [[nodiscard]] const std::vector<pb::TrialRecord>& trials() const { return trials_; }

 private:
  [[nodiscard]] const pb::TrialRecord* best() const;
  [[nodiscard]] bool HasReachedGoal() const;
  [[nodiscard]] bool HasFailedTooOften(const pb::Search& budgets) const;
  [[nodiscard]] std::string LastFailure() const;
  void CheckEndConditions();

  pb::ExperimentRecord record_;
  std::vector<pb::TrialRecord> trials_;
  bool changed_ = false;
  std::set<uint32_t> changed_trials_;
  std::vector<uint64_t> jobs_to_cancel_;
  std::vector<uint64_t> jobs_to_remove_;
};

}  // namespace muster::tuning
