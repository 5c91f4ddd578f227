#include "nodeagent/watch/health_check.h"

#include <thread>

#include "nodeagent/contract/run_capture.h"

namespace muster::agent {
void HealthCheck::Start() {
  if (!setup_.command.empty()) return Run();
  failure_ = "";
}

void HealthCheck::RunSoon() {
  if (!setup_.command.empty() && !std::exchange(wanted_, true) && !running_) Schedule();
}

void HealthCheck::RunThen(net::Task done) {
  if (setup_.command.empty()) return done();
  after_run_ = std::move(done);
  RunSoon();
}

void HealthCheck::Run() {
  running_ = true;
  wanted_ = false;
  std::thread([this] {
    loop_.Post(
        [this, failure = RunSiteCommand(setup_.command, {{"MUSTER_NODE", setup_.node}}, setup_.timeout)] {
          running_ = false;
          ended_at_ = net::MonotonicNow();
          if (std::exchange(failure_, failure) != failure) on_change_();
          if (!wanted_ && after_run_) std::exchange(after_run_, {})();
          Schedule();
        });
  }).detach();
}

void HealthCheck::Schedule() {
  // An array can fail many times a second.
  constexpr Millis kLeastPause = std::chrono::seconds(5);
  // A node that has been repaired is soon back in service.
  constexpr Millis kPauseWhileFailing = std::chrono::seconds(15);
  const Millis pause = wanted_                         ? kLeastPause
                       : failure_.value_or("").empty() ? setup_.interval
                                                       : kPauseWhileFailing;
  timer_.Start(ended_at_ + std::min(pause, setup_.interval) - net::MonotonicNow(), [this] { Run(); });
}

}  // namespace muster::agent
