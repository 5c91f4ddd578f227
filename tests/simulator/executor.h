// The executor of one run of the scheduler's process, on simulated time. Its loop and its threads take turns
// in an order that the seed decides, and all that they had yet to do goes with the executor.
#pragma once

#include "common/net/executor.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {

class Executor final : public net::Executor {
 public:
  // Runs each task, and may destroy the executor when the task has returned.
  using Runner = std::function<void(const net::Task&)>;

  // `clock_error` is read whenever the wall clock is.
  Executor(Timeline& time, const Millis& clock_error, Runner runner);

  void Post(net::Task task) override;
  [[nodiscard]] Millis Now() const override { return time_.now(); }
  [[nodiscard]] int64_t WallMicros() const override { return time_.WallMicros(clock_error_); }
  uint64_t NewSeed() override { return time_.Pick(UINT32_MAX); }
  std::unique_ptr<Alarm> MakeAlarm() override;
  std::unique_ptr<Thread> MakeThread() override;

 private:
  class SimulatedAlarm;
  class SimulatedThread;

  void RunAt(Millis when, net::Task task);

  Timeline& time_;
  const Millis& clock_error_;
  std::shared_ptr<Runner> runner_;
  Millis last_posted_{};
};

}  // namespace muster::sim
