#include "scheduler/core/health.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/jobs.h"

namespace muster::core {
namespace {

constexpr int kKeptFaults = 20;
constexpr size_t kFaultWidth = 300;

bool Counts(const State& state, const Node& node, const pb::NodeFault& fault) {
  return ToMicros(fault.time()) > std::max(ToMicros(node.record.forgiven_at()),
                                           state.now.wall_micros - 1000 * state.settings.suspect_for.count());
}

// A job can print anything, so all that one user's jobs say counts once.
size_t CountFaults(const State& state, const Node& node) {
  std::set<std::string> reporters;
  size_t seen = 0;
  for (const pb::NodeFault& fault : node.record.faults()) {
    if (Counts(state, node, fault) && (fault.witness().empty() || reporters.insert(fault.witness()).second))
      ++seen;
  }
  return seen;
}

void DrainFor(State& state, Node& node, const std::string& why) {
  node.record.set_drained(true);
  node.record.set_drain_reason(why);
  state.changed_nodes.insert(node.record.name());
  UpdateSupply(state, node);
  EmitEvent(state, node, pb::Event::NODE_DRAINED, "drained: " + why);
  Audit(state, "node.drain", node.record.name(), why);
}

// What goes wrong everywhere at once is seldom the nodes' doing.
bool TryToDrain(State& state, Node& node, const std::string& why) {
  const auto drained = std::ranges::count_if(state.nodes, [](const auto& entry) {
    const pb::NodeRecord& record = entry.second.record;
    return record.drained() && (record.drained_for_check() || record.drained_for_faults());
  });
  const uint32_t percent = state.settings.max_drained_percent;
  if (node.record.drained() || percent == 0 ||
      std::cmp_greater_equal(drained, std::max<size_t>(state.nodes.size() * percent / 100, 1)))
    return false;
  DrainFor(state, node, why);
  return true;
}

void RecordFault(State& state, Node& node, pb::NodeFault fault) {
  auto& faults = *node.record.mutable_faults();
  *fault.mutable_time() = ToTimestamp(state.now.wall_micros);
  fault.set_message(Shorten(fault.message(), kFaultWidth));
  *faults.Add() = std::move(fault);
  // One user's must not crowd out the rest.
  if (faults.size() > kKeptFaults) {
    const auto inferred_from_log =
        std::ranges::find_if(faults, [](const pb::NodeFault& each) { return !each.witness().empty(); });
    faults.erase(inferred_from_log >= faults.end() - 1 ? faults.begin() : inferred_from_log);
  }
  state.changed_nodes.insert(node.record.name());
  UpdateSupply(state, node);
  const size_t count = CountFaults(state, node);
  if (state.settings.drain_after_faults == 0 || count < state.settings.drain_after_faults) return;
  const std::string why = Format("{} within {}, the last being {}", Count(count, "fault"),
                                 FormatDuration(state.settings.suspect_for), faults.rbegin()->message());
  if (TryToDrain(state, node, why)) node.record.set_drained_for_faults(true);
}

bool IsLinkFailure(const pb::Failure& failure) {
  return failure.reason() == pb::Reason::LAUNCH_FAILED && failure.fault() == pb::Fault::NETWORK;
}

// When a second node cannot reach it either, the fault is the first replica's, and not that of the node
// before.
void SuspectRendezvous(State& state, pb::JobRecord& job, const pb::Failure& previous) {
  pb::Failure& failure = *job.mutable_failure();
  if (!IsLinkFailure(previous) || !IsLinkFailure(failure) || previous.node() == failure.node() ||
      previous.rank() == 0)
    return;
  failure.set_replica(job.attempt().replicas(0).name());
  failure.set_node(job.attempt().replicas(0).node());
  failure.set_rank(0);
  const auto innocent = state.nodes.find(previous.node());
  if (innocent == state.nodes.end()) return;
  auto& faults = *innocent->second.record.mutable_faults();
  if (faults.empty() || faults.rbegin()->job() != LabelOf(job)) return;
  faults.RemoveLast();
  state.changed_nodes.insert(previous.node());
  UpdateSupply(state, innocent->second);
}

// A restart does not wait for the check that its failure sets off.
void EvictRestarts(State& state, const Node& node) {
  constexpr int64_t kRecentMicros = 120'000'000;
  for (const uint64_t id : std::set(node.jobs)) {
    pb::JobRecord& job = state.jobs.at(id);
    if (job.has_failure() && job.failure().attempt() + 1 == job.attempt().number() &&
        state.now.wall_micros - ToMicros(job.attempt().placed_at()) < kRecentMicros)
      Evict(state, job, node.record.name(), node.record.name() + " failed its health check");
  }
}

}  // namespace

bool IsSuspect(const State& state, const Node& node) {
  return !node.record.faults().empty() &&
         (!node.record.check_failure().empty() || Counts(state, node, *node.record.faults().rbegin()));
}

bool IsBlamed(const pb::JobRecord& job, const std::string& node) {
  const pb::Failure& failure = job.failure();
  if (failure.attempt() != job.attempt().number()) return false;
  if (std::ranges::count(failure.link_ends(), node) != 0) return true;
  if (failure.node() != node) return false;
  // A lost connection does not say at which end the fault lies, nor a KILL who sent it.
  if (failure.fault() == pb::Fault::NETWORK) return failure.signature().empty();
  return failure.fault() == pb::Fault::GPU ||
         (failure.fault() == pb::Fault::NODE && failure.reason() != pb::Reason::SIGNAL);
}

namespace {

void Blame(State& state, const pb::JobRecord& job, const std::string& name) {
  const pb::Failure& failure = job.failure();
  const auto found = state.nodes.find(name);
  if (found == state.nodes.end() || !IsBlamed(job, name)) return;
  Node& node = found->second;

  pb::NodeFault fault;
  fault.set_fault(failure.fault());
  fault.set_job(LabelOf(job));
  fault.set_message(Format("job {}: {}", LabelOf(job),
                           failure.signature().empty() ? failure.message() : failure.signature()));
  const auto replica = std::ranges::find(job.attempt().replicas(), failure.replica(), &pb::Replica::name);
  // The node takes no work until there is room again, and is none the worse after that.
  if (replica->error().starts_with("its disk is full")) return;
  // A user can kill the supervisor of their own job, too.
  const bool was_seen = failure.signature().empty() && !replica->error().starts_with("its supervisor");
  if (!was_seen) fault.set_witness(job.user());
  // One outage ends many jobs.
  constexpr int64_t kOutageMicros = 600'000'000;
  const int64_t since = std::max(ToMicros(job.attempt().placed_at()), state.now.wall_micros - kOutageMicros);
  const auto is_same = [&](const pb::NodeFault& other) {
    return ToMicros(other.time()) > since && other.witness() == fault.witness();
  };
  if (std::ranges::any_of(node.record.faults(), is_same)) return;
  RecordFault(state, node, std::move(fault));
}

}  // namespace

void BlameNode(State& state, pb::JobRecord& job, const pb::Failure& previous) {
  SuspectRendezvous(state, job, previous);
  const pb::Failure& failure = job.failure();
  if (failure.link_ends().empty()) Blame(state, job, failure.node());
  for (const std::string& node : failure.link_ends()) Blame(state, job, node);
}

void OnCheck(State& state, Node& node, const std::string& failure) {
  node.is_checked = true;
  pb::NodeRecord& record = node.record;
  const std::string text =
      failure.empty() ? "" : Shorten("a failed health check: " + Printable(failure), kFaultWidth);
  if (record.check_failure().empty() != text.empty()) {
    record.set_check_failure(text);
    state.changed_nodes.insert(record.name());
    EmitEvent(state, node, pb::Event::NODE_NOTICE, text.empty() ? "it passes its health check again" : text);
    pb::NodeFault fault;
    fault.set_fault(pb::Fault::NODE);
    fault.set_message(text);
    if (!text.empty()) RecordFault(state, node, std::move(fault));
  }
  if (!text.empty() && TryToDrain(state, node, text)) {
    record.set_drained_for_check(true);
    EvictRestarts(state, node);
  }
  if (!text.empty() || !record.drained() || !record.drained_for_check()) return;
  record.clear_drained();
  record.clear_drained_for_check();
  record.clear_drain_reason();
  UpdateSupply(state, node);
  EmitEvent(state, node, pb::Event::NODE_RESUMED, "resumed");
  Audit(state, "node.resume", record.name(), "it passes its health check again");
}

void OnScriptFailure(State& state, Node& node, const std::string& failure) {
  if (failure.empty()) return;
  const std::string text = Shorten(Printable(failure), kFaultWidth);
  // The node cannot start a job, or was not cleaned after one, so max_drained_percent does not spare it.
  pb::NodeRecord& record = node.record;
  if (!record.drained() || record.drained_for_check()) {
    record.clear_drained_for_check();
    record.set_drained_for_faults(true);
    return DrainFor(state, node, text);
  }
  const std::string& reason = record.drain_reason();
  if (!reason.ends_with(text))
    DrainFor(state, node, reason.empty() ? text : Shorten(reason, kFaultWidth) + "; " + text);
}

void ClearFaults(State& state, Node& node) {
  if (node.record.faults().empty()) return;
  *node.record.mutable_forgiven_at() = ToTimestamp(state.now.wall_micros);
  node.record.clear_drained_for_check();
  node.record.clear_drained_for_faults();
  state.changed_nodes.insert(node.record.name());
  UpdateSupply(state, node);
}

}  // namespace muster::core
