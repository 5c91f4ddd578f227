#include "common/net/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "common/base/timestamps.h"
#include "common/os/process.h"

namespace muster::net {

namespace asio = boost::asio;
using boost::system::error_code;

namespace {

class LoopThread final : public Executor::Thread {
 public:
  ~LoopThread() override {
    loop_.Stop();
    thread_.join();
  }

  void Post(Task task) override { loop_.Post(std::move(task)); }

 private:
  EventLoop loop_;
  std::thread thread_{[this] { loop_.Run(); }};
};

class AsioAlarm final : public Executor::Alarm {
 public:
  explicit AsioAlarm(EventLoop& loop) : state_(std::make_shared<State>(loop)) {}

  void Start(Millis delay, Task task) override {
    state_->task = std::move(task);
    state_->timer.expires_after(delay);
    state_->timer.async_wait(
        [weak = std::weak_ptr(state_), generation = ++state_->generation](const error_code&) {
          const auto state = weak.lock();
          if (state && state->generation == generation) std::exchange(state->task, {})();
        });
  }

  void Cancel() override {
    ++state_->generation;
    state_->task = {};
    state_->timer.cancel();
  }

 private:
  struct State {
    explicit State(EventLoop& loop) : timer(loop.context()) {}

    asio::steady_timer timer;
    Task task;
    // Asio cannot cancel a wait that has already ended, so each one checks that it is still the newest.
    uint64_t generation = 0;
  };

  std::shared_ptr<State> state_;
};

}  // namespace

Millis MonotonicNow() {
  return std::chrono::duration_cast<Millis>(std::chrono::steady_clock::now().time_since_epoch());
}

EventLoop::EventLoop() : context_(std::make_unique<asio::io_context>(1)) {}
EventLoop::~EventLoop() = default;

void EventLoop::Run() {
  const auto keep_running = asio::make_work_guard(*context_);
  context_->run();
}

void EventLoop::RunUntilSignalled() {
  asio::signal_set signals(*context_, SIGTERM, SIGINT);
  signals.async_wait([this](const error_code&, int) { Stop(); });
  Run();
}

void EventLoop::Stop() { context_->stop(); }

void EventLoop::Post(Task task) { asio::post(*context_, std::move(task)); }

int64_t EventLoop::WallMicros() const { return muster::WallMicros(); }

uint64_t EventLoop::NewSeed() { return RandomSeed(); }

std::unique_ptr<Executor::Alarm> EventLoop::MakeAlarm() { return std::make_unique<AsioAlarm>(*this); }

std::unique_ptr<Executor::Thread> EventLoop::MakeThread() { return std::make_unique<LoopThread>(); }

struct FdWatch::State : std::enable_shared_from_this<State> {
  State(EventLoop& loop, int fd, Task task) : descriptor(loop.context(), fd), on_readable(std::move(task)) {}

  void Wait() {
    descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                          [self = shared_from_this()](const error_code&) {
                            if (self->descriptor.is_open()) self->on_readable();
                            if (self->descriptor.is_open()) self->Wait();
                          });
  }

  asio::posix::stream_descriptor descriptor;
  Task on_readable;
};

FdWatch::FdWatch(EventLoop& loop, int fd, Task on_readable)
    : state_(std::make_shared<State>(loop, fd, std::move(on_readable))) {
  state_->Wait();
}

FdWatch::~FdWatch() { state_->descriptor.release(); }

}  // namespace muster::net
