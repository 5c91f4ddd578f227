#include "scheduler/views/recovery_views.h"

#include <algorithm>
#include <cmath>

#include "common/base/timestamps.h"

namespace muster::scheduler {
namespace {

constexpr Millis kFaultWindow = std::chrono::hours(90 * 24);

// Some of the times are by a node's clock, which may be off.
double SecondsBetween(const Timestamp& from, const Timestamp& to) {
  return static_cast<double>(std::max<int64_t>(ToMicros(to) - ToMicros(from), 0)) / 1e6;
}

double SlowestReplica(const pb::Attempt& attempt, uint32_t (pb::Replica::*millis)() const) {
  uint32_t most = 0;
  for (const pb::Replica& replica : attempt.replicas()) most = std::max(most, (replica.*millis)());
  return most / 1e3;
}

pb::Recovery RecoveryOf(const pb::Attempt& failed, const pb::Attempt& next) {
  pb::Recovery recovery;
  recovery.set_attempt(next.number());
  recovery.set_noticing_s(SecondsBetween(failed.failed_at(), failed.stopping_at()));
  recovery.set_stopping_s(SecondsBetween(failed.stopping_at(), failed.ended_at()));
  recovery.set_placing_s(SecondsBetween(failed.ended_at(), next.placed_at()));
  const double starting = SecondsBetween(next.placed_at(), next.steps(0).started_at());
  recovery.set_loading_s(std::min(starting, SlowestReplica(next, &pb::Replica::load_ms)));
  recovery.set_preparing_s(starting - recovery.loading_s());
  return recovery;
}

// The mean time in seconds between the faults of one node that have ended jobs. Absent without any.
std::optional<double> SecondsBetweenFaults(const core::State& state) {
  const Millis window = std::min(kFaultWindow, state.UptimeAt(state.now.monotonic));
  const auto counts = [&](const pb::NodeFault& fault) {
    return !fault.job().empty() &&
           ToMicros(fault.time()) > state.now.wall_micros - 1000 * kFaultWindow.count();
  };
  int64_t faults = 0;
  for (const auto& [name, node] : state.nodes) faults += std::ranges::count_if(node.record.faults(), counts);
  if (faults == 0) return std::nullopt;
  return std::chrono::duration<double>(window).count() * static_cast<double>(state.nodes.size()) /
         static_cast<double>(faults);
}

// Young's formula: the interval at which saves cost as much time as faults undo.
void Advise(const core::State& state, const pb::Attempt& attempt, pb::Job& job) {
  const std::optional<double> per_node = SecondsBetweenFaults(state);
  if (!per_node) return;
  std::set<std::string> nodes;
  for (const pb::Replica& replica : attempt.replicas()) nodes.insert(replica.node());
  pb::SaveAdvice& advice = *job.mutable_save_advice();
  advice.set_save_s(SlowestReplica(attempt, &pb::Replica::save_ms));
  advice.set_fault_every_s(*per_node / static_cast<double>(nodes.size()));
  advice.set_interval_s(std::sqrt(2 * advice.save_s() * advice.fault_every_s()));
}

}  // namespace

void AddRecoveries(const core::State& state, pb::Job& job) {
  const pb::Attempt* failed = nullptr;
  const pb::Attempt* saved = nullptr;
  for (const pb::Attempt& attempt : job.attempts()) {
    // One that never started is part of placing the next.
    if (attempt.steps().empty()) continue;
    if (failed != nullptr) *job.add_recoveries() = RecoveryOf(*failed, attempt);
    failed = attempt.has_failed_at() ? &attempt : nullptr;
    if (SlowestReplica(attempt, &pb::Replica::save_ms) > 0) saved = &attempt;
  }
  if (saved != nullptr) Advise(state, *saved, job);
}

void AddFirstSteps(const pb::MetricList& metrics, pb::Job& job) {
  for (pb::Recovery& recovery : *job.mutable_recoveries()) {
    const auto first = metrics.first_reports().find(recovery.attempt());
    if (first == metrics.first_reports().end()) continue;
    const pb::Attempt& attempt = *std::ranges::find(job.attempts(), recovery.attempt(), &pb::Attempt::number);
    recovery.set_first_step_s(SecondsBetween(attempt.steps(0).started_at(), first->second));
  }
}

}  // namespace muster::scheduler
