// Callbacks on one thread. Apart from EventLoop::Post and Stop, use everything here from that thread.
#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "common/units.h"

namespace boost::asio {
class io_context;
}

namespace muster::net {

using Task = std::function<void()>;

// Time since some fixed moment. Setting the clock does not change it.
Millis MonotonicNow();

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  // Until Stop.
  void Run();
  // Until Stop, SIGTERM or SIGINT.
  void RunUntilSignalled();
  void Stop();
  // Tasks run in the order posted, after the input that is already being handled.
  void Post(Task task);

  boost::asio::io_context& context() { return *context_; }

 private:
  std::unique_ptr<boost::asio::io_context> context_;
};

// A thread for work that blocks. Destroying it waits for the running task and drops the rest.
class Worker {
 public:
  Worker();
  ~Worker();

  void Post(Task task) { loop_.Post(std::move(task)); }

 private:
  EventLoop loop_;
  std::thread thread_;
};

// Runs `work` on the worker, and then `done` with its result on the loop. `done` may hold connections, so it
// is moved along: no copy may die on the other thread.
template <typename Work, typename Done>
void RunOn(Worker& worker, EventLoop& loop, Work work, Done done) {
  using Finish = std::function<void(decltype(work()))>;
  worker.Post([&loop, work = std::move(work), finish = Finish(std::move(done))]() mutable {
    loop.Post([result = work(), finish = std::exchange(finish, {})]() mutable { finish(std::move(result)); });
  });
}

// Calls back once, and never after Cancel, another Start or its destruction.
class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  void Start(Millis delay, Task task);
  void Cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Calls back for as long as it lives, whenever `fd` is readable or at its end. It does not own `fd`.
class FdWatch {
 public:
  FdWatch(EventLoop& loop, int fd, Task on_readable);
  ~FdWatch();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace muster::net
