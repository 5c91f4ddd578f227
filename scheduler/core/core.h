// The scheduler's decisions. No I/O, clock or threads: equal inputs, times and seed give equal effects.
//
// A batch is any number of Apply calls, one Plan and one TakeEffects. If its records cannot be committed,
// the core is ahead of the disk and must be thrown away.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

class Core {
 public:
  Core(Settings settings, Snapshot snapshot, uint64_t seed, Now now);

  // Adds one input to the current batch. Bad input is refused and changes nothing. After a Submit, the job's
  // id is cluster().last_job().
  Status Apply(Input input, Now now);
  // Acts on the batch's inputs and on the deadlines that are due, then enacts at most `budget` decisions of
  // the policy. On a large cluster, each decision other than "wait" uses up more than one unit of the budget.
  void Plan(Now now, size_t budget);
  // Ends the batch: returns the records to commit and the messages to send. Finished jobs leave the core.
  Effects TakeEffects();
  // When Plan is next due without any input, on the monotonic clock. Millis::max() is never.
  [[nodiscard]] Millis NextWakeup() const;

  // If a request with the same idempotency key was applied before, returns the job that it concerned (0 for
  // no job). kConflict if the key was used for a different request. `stored` is the store's record for the
  // key.
  [[nodiscard]] Result<std::optional<uint64_t>> FindEarlierRequest(
      const pb::RequestRecord& request, const std::optional<pb::RequestRecord>& stored) const;
  // Records the request's idempotency key. Call this in the batch in which the request is applied.
  void RememberRequest(pb::RequestRecord request);

  // The state's jobs are the unfinished ones, and those that finished in the current batch.
  [[nodiscard]] const State& state() const { return state_; }
  [[nodiscard]] const pb::ClusterRecord& cluster() const { return state_.cluster; }

 private:
  void SetTime(Now now);
  void AdvanceJobs();
  void Enact(policy::Decision decision);
  void Start(pb::JobRecord& job, policy::Decision decision);

  State state_;
  bool budget_ran_out_ = true;
  bool has_planned_ = false;
};

}  // namespace muster::core
