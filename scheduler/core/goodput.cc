#include "scheduler/core/goodput.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

// An attempt is starting until the second, running until the third, lost until the fourth and then hung.
struct Timeline {
  int64_t placed;
  int64_t started;
  int64_t saved;
  int64_t stalled;
  int64_t ended;
  int64_t milligpus = 0;
};

Timeline TimelineOf(const pb::JobRecord& job, int64_t end, bool was_interrupted, bool succeeded = false) {
  const pb::Attempt& attempt = job.attempt();
  Timeline line{std::min(ToMicros(attempt.placed_at()), end), end, end, end, end};
  if (!attempt.steps().empty())
    line.started = std::clamp(ToMicros(attempt.steps(0).started_at()), line.placed, end);
  for (const pb::Finding& finding : attempt.findings()) {
    if (finding.kind() == pb::Finding::STALL && !succeeded)
      line.stalled = std::clamp(ToMicros(finding.since()), line.started, end);
  }
  line.saved = was_interrupted ? std::clamp(ToMicros(attempt.checkpointed_at()), line.started, line.stalled)
                               : line.stalled;
  for (const pb::Replica& replica : attempt.replicas()) line.milligpus += jobspec::Milligpus(replica);
  return line;
}

void AddTo(pb::Goodput& sum, const Timeline& line) {
  const auto seconds = [](int64_t from, int64_t to) { return static_cast<double>(to - from) / 1e6; };
  const double gpus = jobspec::InGpus(line.milligpus);
  const double starting = seconds(line.placed, line.started);
  const double running = seconds(line.started, line.saved);
  const double lost = seconds(line.saved, line.stalled);
  const double hung = seconds(line.stalled, line.ended);
  sum.set_starting_s(sum.starting_s() + starting);
  sum.set_running_s(sum.running_s() + running);
  sum.set_lost_s(sum.lost_s() + lost);
  sum.set_hung_s(sum.hung_s() + hung);
  sum.set_starting_gpu_s(sum.starting_gpu_s() + gpus * starting);
  sum.set_running_gpu_s(sum.running_gpu_s() + gpus * running);
  sum.set_lost_gpu_s(sum.lost_gpu_s() + gpus * lost);
  sum.set_hung_gpu_s(sum.hung_gpu_s() + gpus * hung);
}

}  // namespace

pb::Goodput GoodputOf(const pb::JobRecord& job, int64_t now_micros) {
  pb::Goodput sum = job.goodput();
  if (HasLiveAttempt(job)) AddTo(sum, TimelineOf(job, now_micros, false));
  return sum;
}

void SettleGoodput(State& state, pb::JobRecord& job) {
  const bool succeeded = OutcomeOf(job.spec(), job.attempt()).succeeded;
  // Whoever cancels a job may well have what they wanted.
  const bool was_interrupted = !succeeded && !job.cancel_requested() && !job.spec().alloc();
  const Timeline line = TimelineOf(job, state.now.wall_micros, was_interrupted, succeeded);
  AddTo(*job.mutable_goodput(), line);
  const auto book = [&](int64_t from, int64_t to, void (pb::UsageRecord::*set)(uint64_t)) {
    for (pb::UsageRecord& record :
         ToRecords({{job.spec().project(), job.user()}, {.milligpus = line.milligpus}, Millis(from / 1000)},
                   Millis(to / 1000))) {
      (record.*set)(record.gpu_ms());
      record.clear_gpu_ms();
      record.clear_weighted_ms();
      *state.effects.records.emplace_back().mutable_usage() = std::move(record);
    }
  };
  if (line.milligpus == 0) return;
  book(line.placed, line.started, &pb::UsageRecord::set_starting_gpu_ms);
  book(line.saved, line.stalled, &pb::UsageRecord::set_lost_gpu_ms);
  book(line.stalled, line.ended, &pb::UsageRecord::set_hung_gpu_ms);
}

}  // namespace muster::core
