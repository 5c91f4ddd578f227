// Time, tasks, timers and threads behind one interface, so that a simulator can stand in for all of them.
// Use everything here from the executor's own thread, except Executor::Post and the two clocks.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "common/base/units.h"

namespace muster::net {

using Task = std::function<void()>;

class Executor {
 public:
  // Alarm implements Timer, and Thread implements Worker. See Timer and Worker, below, for the contracts.
  class Alarm {
   public:
    virtual ~Alarm() = default;
    virtual void Start(Millis delay, Task task) = 0;
    virtual void Cancel() = 0;
  };
  class Thread {
   public:
    virtual ~Thread() = default;
    virtual void Post(Task task) = 0;
  };

  virtual ~Executor() = default;

  // Tasks run in the order posted, after the input that is already being handled.
  virtual void Post(Task task) = 0;
  // The time since some fixed moment. Setting the host's clock does not change it.
  [[nodiscard]] virtual Millis Now() const = 0;
  // Microseconds since 1970.
  [[nodiscard]] virtual int64_t WallMicros() const = 0;
  // A seed for a generator of random numbers. A simulator's can be predicted, so make no secret from it.
  virtual uint64_t NewSeed() = 0;

  virtual std::unique_ptr<Alarm> MakeAlarm() = 0;
  virtual std::unique_ptr<Thread> MakeThread() = 0;
};

// Calls back once, and never after Cancel, another Start or the timer's destruction.
class Timer {
 public:
  explicit Timer(Executor& loop) : alarm_(loop.MakeAlarm()) {}

  void Start(Millis delay, Task task) { alarm_->Start(delay, std::move(task)); }
  void Cancel() { alarm_->Cancel(); }

 private:
  std::unique_ptr<Executor::Alarm> alarm_;
};

// A thread for work that blocks. Its tasks run one at a time, in the order posted. Destroying the worker
// waits for the running task and drops the rest.
class Worker {
 public:
  explicit Worker(Executor& loop) : thread_(loop.MakeThread()) {}

  void Post(Task task) { thread_->Post(std::move(task)); }

 private:
  std::unique_ptr<Executor::Thread> thread_;
};

// Runs `work` on `worker`, and then `done` with the result on `loop`. `done` may own connections, which must
// be destroyed on the loop's thread, so no copy of it is left on the worker.
template <typename Work, typename Done>
void RunOn(Worker& worker, Executor& loop, Work work, Done done) {
  using Finish = std::function<void(decltype(work()))>;
  worker.Post([&loop, work = std::move(work), finish = Finish(std::move(done))]() mutable {
    loop.Post([result = work(), finish = std::exchange(finish, {})]() mutable { finish(std::move(result)); });
  });
}

}  // namespace muster::net
