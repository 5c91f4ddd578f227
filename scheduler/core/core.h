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

  // Bad input is refused and changes nothing. After a Submit, the job's id is cluster().last_job().
  Status Apply(Input input, Now now);
  // Acts on the batch's inputs and on deadlines, then takes at most `budget` decisions of the policy: fewer,
  // the more nodes there are.
  void Plan(Now now, size_t budget);
  Effects TakeEffects();
  // When Plan is next due without any input, on the monotonic clock. Millis::max() is never.
  [[nodiscard]] Millis NextWakeup() const;

  // If a request with this key has had its effect, the job that it concerned, or 0. `stored` is what the
  // store has under the key.
  [[nodiscard]] Result<std::optional<uint64_t>> FindEarlierRequest(
      const pb::RequestRecord& request, const std::optional<pb::RequestRecord>& stored) const;
  // Call it in the batch in which the request is applied.
  void RememberRequest(pb::RequestRecord request);

  // It has the unfinished jobs, and those that finished in this batch.
  [[nodiscard]] const State& state() const { return state_; }
  [[nodiscard]] const pb::ClusterRecord& cluster() const { return state_.cluster; }

 private:
  void SetTime(Now now);
  void AdvanceJobs();
  void Enact(policy::Decision decision);
  void Start(pb::JobRecord& job, pb::Allocation allocation);

  State state_;
  bool budget_ran_out_ = true;
};

}  // namespace muster::core
