// The real Executor, built on Asio. Apart from Post, Stop and the clocks, use everything here only from the
// thread that runs the loop.
#pragma once

#include "common/net/executor.h"

namespace boost::asio {
class io_context;
}

namespace muster::net {

// The time since some fixed moment. Setting the host's clock does not change it.
Millis MonotonicNow();

class EventLoop final : public Executor {
 public:
  EventLoop();
  ~EventLoop() override;

  // Runs tasks, timers and I/O on the calling thread until Stop is called.
  void Run();
  // Like Run, but SIGTERM and SIGINT stop the loop too.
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

// Calls `on_readable` on the loop whenever `fd` is readable or at end of file, until the FdWatch is
// destroyed. Does not own `fd`.
class FdWatch {
 public:
  FdWatch(EventLoop& loop, int fd, Task on_readable);
  ~FdWatch();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace muster::net
