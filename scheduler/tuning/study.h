// One experiment's trials, and every decision about them. Like the core, it has no I/O, clock or threads.
#pragma once

#include <optional>
#include <set>

#include "common/base/result.h"
#include "proto/store.pb.h"
#include "scheduler/tuning/suggest.h"

namespace muster::tuning {

bool HasEnded(const pb::ExperimentRecord& experiment);
// Whether `one` comes first in a table: by score, then the unfinished, then by number.
bool RanksAbove(const pb::Search& search, const pb::TrialRecord& one, const pb::TrialRecord& other);

class Study {
 public:
  // What is to be done after any of the calls below.
  struct Effects {
    std::vector<pb::Record> records;
    std::vector<uint64_t> jobs_to_cancel;
  };

  // `trials` are all that it has, by number.
  Study(pb::ExperimentRecord record, std::vector<pb::TrialRecord> trials);

  [[nodiscard]] bool WantsTrial() const;
  [[nodiscard]] std::vector<Observation> Observations() const;
  void Begin(const Suggestion& suggestion, uint64_t job, int64_t now_micros);
  // While it runs. For early stopping, the objective must have its points.
  void Observe(uint32_t trial, const pb::MetricList& metrics);
  // Its job has ended, or is null for one that has been removed.
  void Conclude(uint32_t trial, const pb::JobRecord* job, const Result<pb::MetricList>& metrics,
                int64_t now_micros);

  // No more trials start, and once the others have ended, this is its state. An earlier outcome stands.
  void WindDown(pb::ExperimentState::Value outcome, std::string message);
  void CancelUnfinished();
  // It is deleted once it has ended. Its jobs are left to the caller.
  void Remove();
  // Takes the budgets of `search`, and goes on if it has ended. A refusal changes nothing.
  Status Update(pb::Search search);
  // For one that waits for something.
  void SetMessage(const std::string& message);

  // It ends here, if it is time.
  Effects TakeEffects(int64_t now_micros);

  [[nodiscard]] const pb::ExperimentRecord& record() const { return record_; }
  [[nodiscard]] const pb::Search& search() const { return record_.spec().tune(); }
  // The unfinished ones have their metrics so far, which are not stored.
  [[nodiscard]] const std::vector<pb::TrialRecord>& trials() const { return trials_; }

 private:
  [[nodiscard]] const pb::TrialRecord* best() const;
  [[nodiscard]] bool HasReachedGoal() const;
  [[nodiscard]] bool HasFailedTooOften(const pb::Search& budgets) const;
  [[nodiscard]] std::string LastFailure() const;
  void Judge();

  pb::ExperimentRecord record_;
  std::vector<pb::TrialRecord> trials_;
  bool changed_ = false;
  std::set<uint32_t> changed_trials_;
  std::vector<uint64_t> jobs_to_cancel_;
};

}  // namespace muster::tuning
