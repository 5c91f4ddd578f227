// Runs the site's check of this node, from time to time and after a job has failed here.
#pragma once

#include <optional>
#include <string>

#include "common/net/event_loop.h"

namespace muster::agent {

class HealthCheck {
 public:
  struct Setup {
    // Empty: there is none, and the node always passes.
    std::string command;
    Millis interval;
    Millis timeout;
    std::string node;
  };

  // It must live until the process ends.
  HealthCheck(net::EventLoop& loop, Setup setup, net::Task on_change)
      : loop_(loop), setup_(std::move(setup)), on_change_(std::move(on_change)), timer_(loop) {}

  void Start();
  void RunSoon();
  // Empty if the last one passed. Absent until there has been one.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  void Run();
  void Schedule();

  net::EventLoop& loop_;
  const Setup setup_;
  net::Task on_change_;
  net::Timer timer_;
  std::optional<std::string> failure_;
  bool running_ = false;
  bool wanted_ = false;
  Millis ended_at_{};
};

}  // namespace muster::agent
