#include "nodeagent/watch/health_check.h"

#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/watch/run_capture.h"

namespace muster::agent {
namespace {

std::string FailureOf(const HealthCheck::Setup& setup) {
  constexpr size_t kWidth = 200;
  const auto run = RunAndCapture(
      {"/usr/bin/env", "MUSTER_NODE=" + setup.node, "/bin/sh", "-c", setup.command}, setup.timeout);
  if (!run.ok()) return Printable(run.error().message);
  if (!run->exit_code) return "it did not end within " + FormatDuration(setup.timeout);
  if (run->exit_code == 0) return "";
  const std::string_view last = Split(Trim(run->output), '\n').back();
  return last.empty() ? Format("it exited with code {}", *run->exit_code) : Shorten(Printable(last), kWidth);
}

}  // namespace

void HealthCheck::Start() {
  if (!setup_.command.empty()) return Run();
  failure_ = "";
}

void HealthCheck::RunSoon() {
  if (!setup_.command.empty() && !std::exchange(wanted_, true) && !running_) Schedule();
}

void HealthCheck::Run() {
  running_ = true;
  wanted_ = false;
  std::thread([this] {
    loop_.Post([this, failure = FailureOf(setup_)] {
      running_ = false;
      ended_at_ = net::MonotonicNow();
      if (std::exchange(failure_, failure) != failure) on_change_();
      Schedule();
    });
  }).detach();
}

void HealthCheck::Schedule() {
  // An array can fail many times a second.
  constexpr Millis kLeastPause = std::chrono::seconds(5);
  timer_.Start(
      ended_at_ + (wanted_ ? std::min(kLeastPause, setup_.interval) : setup_.interval) - net::MonotonicNow(),
      [this] { Run(); });
}

}  // namespace muster::agent
