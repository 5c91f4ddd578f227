#include "scheduler/core/retries.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

using pb::Reason;

constexpr Millis kMaxBackOff = std::chrono::minutes(1);

bool RoleAllowsRestart(const pb::JobRecord& job) {
  constexpr int kFirstSignalCode = 128;
  const auto& replicas = job.attempt().replicas();
  // Where the verdict names no replica, the rule is that of the first which has failed.
  const auto replica = std::ranges::find_if(replicas, [&](const pb::Replica& each) {
    return job.failure().replica().empty() ? each.state() == pb::Replica::FAILED
                                           : each.name() == job.failure().replica();
  });
  const std::string& rule =
      jobspec::RoleOf(job.spec(), replica == replicas.end() ? replicas[0] : *replica).restart_on();
  return rule.empty() || (rule == "signal" && job.failure().exit_code() >= kFirstSignalCode);
}

bool Decide(pb::JobRecord& job, bool retries, const std::string& action) {
  job.mutable_failure()->set_action(action);
  return retries;
}

bool HasProgressed(const pb::Attempt& attempt) {
  constexpr std::chrono::microseconds kLongRun = std::chrono::hours(1);
  if (attempt.steps().empty()) return false;
  const int64_t started = ToMicros(attempt.steps(0).started_at());
  return ToMicros(attempt.checkpointed_at()) > started ||
         ToMicros(attempt.ended_at()) - started > kLongRun.count();
}

bool MayRelocate(const State& state, pb::JobRecord& job) {
  if (job.relocations() >= state.settings.max_relocations)
    return Decide(job, false,
                  Format("Muster gave up, having moved it {} times without progress.", job.relocations()));
  job.set_relocations(job.relocations() + 1);
  return Decide(job, true, "Muster placed it again, at no cost to its restarts.");
}

}  // namespace

bool MayRetry(const State& state, pb::JobRecord& job, const pb::Failure& previous) {
  if (HasProgressed(job.attempt())) job.clear_relocations();
  const pb::Failure& failure = job.failure();
  const Reason::Value reason = failure.reason();
  const bool follows_on = previous.reason() == reason && previous.attempt() + 1 == failure.attempt();
  // Where nothing was told to start, nothing can run twice.
  const bool may_move = job.spec().on_node_lost() != "fail" || job.attempt().steps().empty();
  const bool was_crowded_out =
      reason == Reason::OOM && may_move && std::ranges::any_of(job.attempt().replicas(), WasWithinItsMemory);
  if (reason == Reason::GPU_FAULT || (reason == Reason::NODE_LOST && may_move) || was_crowded_out)
    return MayRelocate(state, job);
  if (reason == Reason::NODE_LOST) return Decide(job, false, "Muster ended it, as --on-node-lost says.");
  if (reason == Reason::LAUNCH_FAILED && failure.fault() == pb::Fault::NETWORK) {
    return follows_on && previous.message() == failure.message()
               ? Decide(job, false, "Muster gave up, having met the same link twice.")
               : MayRelocate(state, job);
  }
  if (reason == Reason::LAUNCH_FAILED || reason == Reason::TIME_LIMIT || reason == Reason::DISK_FULL ||
      !RoleAllowsRestart(job))
    return Decide(job, false, "Muster ended it; such a failure is not retried.");
  if (job.restarts() >= job.spec().max_restarts())
    return Decide(job, false,
                  job.restarts() == 0 ? "Muster ended it; --max-restarts would allow another attempt."
                                      : "Muster ended it, with its restarts used up.");
  // A machine's errors may well come twice and then no more.
  if (follows_on && !HasProgressed(job.attempt()) && !failure.exception().empty() &&
      failure.exception() == previous.exception() && failure.fault() <= pb::Fault::MEMORY)
    return Decide(job, false, "Muster ended it, as it raised the same exception twice in a row.");
  job.set_restarts(job.restarts() + 1);
  return Decide(job, true,
                Format("Muster restarted it, {} of {} times.", job.restarts(), job.spec().max_restarts()));
}

Millis BackOff(const pb::JobRecord& job) {
  const Reason::Value reason = job.attempt().reason();
  if (reason == Reason::EVICTED || reason == Reason::RESIZED || HasProgressed(job.attempt()))
    return Millis(0);
  const bool relocates =
      reason == Reason::NODE_LOST || reason == Reason::GPU_FAULT || reason == Reason::LAUNCH_FAILED;
  const uint32_t retries = relocates ? job.relocations() : job.restarts();
  return retries <= 1 ? Millis(0) : std::min(kMaxBackOff, Millis(1000 << std::min(retries - 2, 6U)));
}

}  // namespace muster::core
