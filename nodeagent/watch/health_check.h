// Runs the administrator's health check of this node, periodically and after a job has failed here. The
// command runs on another thread; calls and the callback are on the event loop's thread.
#pragma once

#include <optional>
#include <string>

#include "common/net/event_loop.h"

namespace muster::agent {

class HealthCheck {
 public:
  struct Setup {
    // A shell command. If empty, the node always passes.
    std::string command;
    Millis interval;
    Millis timeout;
    std::string node;
  };

  // `on_change` is called when a run changes failure(). The object must live until the process ends.
  HealthCheck(net::EventLoop& loop, Setup setup, net::Task on_change)
      : loop_(loop), setup_(std::move(setup)), on_change_(std::move(on_change)), timer_(loop) {}

  void Start();
  // Brings the next run forward, to at most 5 seconds after the end of the last.
  void RunSoon();
  // Calls `done` after a run that begins from now on.
  void RunThen(net::Task done);
  // Why the last run failed; empty if it passed. Absent until the first run has ended.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  void Run();
  void Schedule();

  net::EventLoop& loop_;
  const Setup setup_;
  net::Task on_change_;
  net::Task after_run_;
  net::Timer timer_;
  std::optional<std::string> failure_;
  bool running_ = false;
  bool wanted_ = false;
  Millis ended_at_{};
};

}  // namespace muster::agent
