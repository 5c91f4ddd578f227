#include "tests/simulator/executor.h"

namespace muster::sim {

using namespace std::chrono_literals;

class Executor::SimulatedAlarm final : public Alarm {
 public:
  explicit SimulatedAlarm(Executor& owner) : owner_(owner) {}

  void Start(Millis delay, net::Task task) override {
    task_ = std::make_shared<net::Task>(std::move(task));
    owner_.RunAt(owner_.Now() + delay, [weak = std::weak_ptr(task_)] {
      if (const auto due = weak.lock()) std::exchange(*due, {})();
    });
  }

  void Cancel() override { task_.reset(); }

 private:
  Executor& owner_;
  std::shared_ptr<net::Task> task_;
};

class Executor::SimulatedThread final : public Thread {
 public:
  explicit SimulatedThread(Executor& owner) : owner_(owner) {}

  void Post(net::Task task) override {
    Timeline& time = owner_.time_;
    busy_until_ = std::max(busy_until_, time.now()) + time.UpTo(time.OneIn(20) ? 300ms : 2ms);
    owner_.RunAt(busy_until_, std::move(task));
  }

 private:
  Executor& owner_;
  Millis busy_until_{};
};

Executor::Executor(Timeline& time, const Millis& clock_error, Runner runner)
    : time_(time), clock_error_(clock_error), runner_(std::make_shared<Runner>(std::move(runner))) {}

// What arrives during the delay joins the engine's open batch.
void Executor::Post(net::Task task) {
  last_posted_ = std::max(last_posted_, time_.now() + time_.UpTo(3ms));
  RunAt(last_posted_, std::move(task));
}

std::unique_ptr<net::Executor::Alarm> Executor::MakeAlarm() {
  return std::make_unique<SimulatedAlarm>(*this);
}

std::unique_ptr<net::Executor::Thread> Executor::MakeThread() {
  return std::make_unique<SimulatedThread>(*this);
}

void Executor::RunAt(Millis when, net::Task task) {
  time_.At(when, [weak = std::weak_ptr(runner_), task = std::move(task)] {
    if (const auto runner = weak.lock()) (*runner)(task);
  });
}

}  // namespace muster::sim
