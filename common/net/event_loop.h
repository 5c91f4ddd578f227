// The real executor, on Asio. Apart from Post, Stop and the clocks, use everything here from its thread.
#pragma once

#include "common/net/executor.h"

namespace boost::asio {
class io_context;
}

namespace muster::net {

// Time since some fixed moment. Setting the clock does not change it.
Millis MonotonicNow();

class EventLoop final : public Executor {
 public:
  EventLoop();
  ~EventLoop() override;

  // Until Stop.
  void Run();
  // Until Stop, SIGTERM or SIGINT.
  void RunUntilSignalled();
  void Stop();

  void Post(Task task) override;
  [[nodiscard]] Millis Now() const override { return MonotonicNow(); }
  [[nodiscard]] int64_t WallMicros() const override;
  uint64_t NewSeed() override;
  std::unique_ptr<Alarm> MakeAlarm() override;
  std::unique_ptr<Thread> MakeThread() override;

  boost::asio::io_context& context() { return *context_; }

 private:
  std::unique_ptr<boost::asio::io_context> context_;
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
