// Adds what the policy knows about waiting jobs to their views: the current wait reason, the expected start,
// and the jobs and nodes in the way. The passes that this takes run on other threads, on a copy of the queue.
#pragma once

#include "proto/sharing_api.pb.h"
#include "scheduler/engine/engine.h"
#include "scheduler/policy/forecast.h"

namespace muster::scheduler {

class QueueForecast {
 public:
  QueueForecast(net::Executor& loop, Engine& engine)
      : loop_(loop), engine_(engine), state_(engine.uncommitted()), forecaster_(loop), adviser_(loop) {}

  // Like Engine::WhenCommitted, but if the expected starts are out of date, `reader` waits for new ones.
  void WhenFresh(Engine::Reader reader);
  // Sets the current wait reason and the newest expected start, if the job is in the queue.
  void Annotate(pb::Job& job);
  void Annotate(const pb::JobRecord& job, pb::JobLine& line);
  // `job` must have been annotated.
  void Explain(const pb::Job& job, std::function<void(pb::Explanation)> done);
  // When and where a job would start if it were submitted now. `spec` must have been admitted.
  void Test(const std::string& user, const pb::JobSpec& spec, std::function<void(pb::TestJobResponse)> done);

 private:
  // The id under which the job is queued: its own, or its array's. 0 if neither is in the queue.
  [[nodiscard]] uint64_t QueuedAs(const pb::Job& job) const;
  template <typename Job>
  [[nodiscard]] uint64_t QueuedAs(const Job& job, uint64_t id, uint64_t array) const;
  template <typename View>
  void AddStart(uint64_t id, View& view);
  [[nodiscard]] std::string WhyNoStart(const pb::Job& job, uint64_t queued_as) const;
  [[nodiscard]] bool IsFresh() const;
  // Does nothing while a forecast is being made.
  void StartForecast();
  // Each question gets its own copy of the queue, so only one is started at a time. It ends by calling
  // NextQuestion.
  void Ask(net::Task question);
  void NextQuestion();

  net::Executor& loop_;
  Engine& engine_;
  const core::State& state_;
  policy::Forecast forecast_;
  uint64_t version_ = 0;
  // On the monotonic clock. The forecast is reused until keep_until_ whatever changes, and until stale_at_ if
  // the policy's version is unchanged.
  Millis keep_until_{};
  Millis stale_at_{};
  bool is_forecasting_ = false;
  // The readers that wait for the forecast that is being made, and those that came too late for that one.
  std::vector<Engine::Reader> readers_;
  std::vector<Engine::Reader> late_readers_;
  net::Worker forecaster_;
  // For Explain and Test. The first of the questions is being answered.
  std::deque<net::Task> questions_;
  net::Worker adviser_;
};

}  // namespace muster::scheduler
