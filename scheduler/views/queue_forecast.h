// What the policy can tell of waiting jobs beyond their records.
#pragma once

#include "proto/sharing_api.pb.h"
#include "scheduler/core/state.h"
#include "scheduler/policy/forecast.h"

namespace muster::server {

class QueueForecast {
 public:
  explicit QueueForecast(const core::State& state) : state_(state) {}

  // Gives a job in the queue its present reason and its expected start.
  void Annotate(pb::Job& job);
  void Annotate(const pb::JobRecord& job, pb::JobLine& line);
  pb::Explanation Explain(const pb::Job& job);

 private:
  // An element waits through its array. 0 if neither is in the queue.
  [[nodiscard]] uint64_t QueuedAs(const pb::Job& job) const;
  template <typename Job>
  [[nodiscard]] uint64_t QueuedAs(const Job& job, uint64_t id, uint64_t array) const;
  template <typename View>
  void AddStart(uint64_t id, View& view);
  const policy::Forecast& Foresee();

  const core::State& state_;
  policy::Forecast forecast_;
  uint64_t version_ = 0;
  // On the monotonic clock: it is kept until the first whatever changes, and never past the second.
  Millis keep_until_{};
  Millis stale_at_{};
};

}  // namespace muster::server
