#include "nodeagent/supervisor/ending.h"

#include <algorithm>
#include <chrono>
#include <csignal>

#include "common/base/units.h"

namespace muster::supervisor {
namespace {

// A step that was killed longer before the end did not bring the end about.
constexpr int64_t kStepDeathCountsMs = 5000;

int64_t MonotonicMillis() {
  return std::chrono::duration_cast<Millis>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void Ending::OnStop(bool was_told) {
  if (finish_.stopped_ms() != 0) return;
  finish_.set_was_told(was_told);
  finish_.set_stopped_ms(MonotonicMillis());
  if (finish_.killed_ms() < finish_.stopped_ms() - kStepDeathCountsMs) finish_.clear_killed_ms();
}

void Ending::OnKill() { finish_.set_killed_ms(MonotonicMillis()); }

void Ending::OnExit(const pb::Process& process) {
  // A shell reports its command's death as 128 plus the signal.
  const int signal =
      process.exit_code() > 128 && process.exit_code() < 128 + NSIG ? process.exit_code() - 128 : 0;
  if (process.step() == 0) OnStop(false);
  if (signal == SIGKILL || (signal != 0 && !process.prompted())) OnKill();
  if (process.prompted() && process.exit_code() != 0) finish_.set_failed_when_stopped(true);
}

pb::StageOrder::Finish Ending::Describe(const pb::ReplicaStatus& status) const {
  pb::StageOrder::Finish finish = finish_;
  if (finish.stopped_ms() == 0) finish.set_stopped_ms(MonotonicMillis());
  finish.set_succeeded(std::ranges::all_of(status.processes(), [](const pb::Process& process) {
    return process.exit_code() == 0 && (!process.prompted() || process.pid() == 0);
  }));
  return finish;
}

}  // namespace muster::supervisor
