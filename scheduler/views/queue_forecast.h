// Adds what the policy knows about waiting jobs to their views: the current wait reason, the expected start,
// and the jobs and nodes in the way.
#pragma once

#include "proto/sharing_api.pb.h"
#include "scheduler/core/state.h"
#include "scheduler/policy/forecast.h"

namespace muster::scheduler {

class QueueForecast {
 public:
  explicit QueueForecast(const core::State& state) : state_(state) {}

  // Sets the current wait reason and the expected start, if the job is in the queue.
  void Annotate(pb::Job& job);
  void Annotate(const pb::JobRecord& job, pb::JobLine& line);
  pb::Explanation Explain(const pb::Job& job);
  // When and where a job would start if it were submitted now. `spec` must have been admitted.
  pb::TestJobResponse Test(const std::string& user, const pb::JobSpec& spec);

 private:
  // The id under which the job is queued: its own, or its array's. 0 if neither is in the queue.
  [[nodiscard]] uint64_t QueuedAs(const pb::Job& job) const;
  template <typename Job>
  [[nodiscard]] uint64_t QueuedAs(const Job& job, uint64_t id, uint64_t array) const;
  template <typename View>
  void AddStart(uint64_t id, View& view);
  const policy::Forecast& Foresee();

  const core::State& state_;
  policy::Forecast forecast_;
  uint64_t version_ = 0;
  // On the monotonic clock. The cached forecast is reused until keep_until_ whatever changes, and until
  // stale_at_ if the policy's version is unchanged.
  Millis keep_until_{};
  Millis stale_at_{};
  // Until then, Test makes no forecast.
  Millis next_test_at_{};
};

}  // namespace muster::scheduler
