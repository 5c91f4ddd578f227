#include "scheduler/core/leftovers.h"

#include <algorithm>

#include "common/base/format.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/fences.h"
#include "scheduler/core/orders.h"

namespace muster::core {
namespace {

using pb::Leftover;

bool IsSame(const pb::ReplicaId& a, const pb::ReplicaId& b) {
  return a.attempt_uid() == b.attempt_uid() && a.position() == b.position();
}

void Changed(State& state, const Node& node) {
  state.changed_nodes.insert(node.record.name());
  UpdateSupply(state, node);
}

Leftover& Add(State& state, Node& node, Leftover::Kind kind, const pb::ReplicaId& id,
              const pb::Placement& placement) {
  Leftover& leftover = *node.record.add_leftovers();
  leftover.set_kind(kind);
  *leftover.mutable_id() = id;
  (*leftover.mutable_placement() = placement).clear_lender();
  state.leftovers.emplace(id.job(), node.record.name());
  // It may now have to wait.
  if (state.jobs.contains(id.job())) state.jobs_to_advance.insert(id.job());
  Changed(state, node);
  return leftover;
}

void Kill(State& state, Node& node, const Leftover& leftover) {
  if (!node.connected ||
      !node.told_to_stop.emplace(leftover.id().attempt_uid(), leftover.id().position()).second) {
    return;
  }
  pb::SchedulerMessage message;
  *message.mutable_stop()->mutable_id() = leftover.id();
  message.mutable_stop()->set_is_superseded(true);
  Send(state, node.record.name(), std::move(message));
  if (leftover.kind() == Leftover::STALE) {
    state.cleanup_deadlines.Set(node.record.name(), state.now.monotonic + state.settings.abandon_timeout);
  }
}

const Leftover& FindOrAdd(State& state, Node& node, const pb::ReplicaReport& report) {
  for (const Leftover& leftover : node.record.leftovers()) {
    if (IsSame(leftover.id(), report.id())) return leftover;
  }
  const bool running = report.status().phase() == pb::ReplicaStatus::RUNNING;
  const bool keep = (running || report.has_sealed_job()) && report.epoch() < state.cluster.epoch();
  Leftover& leftover =
      Add(state, node, keep ? Leftover::KEPT : Leftover::STALE, report.id(), report.placement());
  leftover.set_started(running);
  state.cluster.set_last_job(std::max(state.cluster.last_job(), report.id().job()));
  if (keep && running) {
    EmitEvent(state, node, pb::Event::NODE_NOTICE,
              Format("it runs a replica of job {} that began after the backup", report.id().job()));
  }
  return leftover;
}

}  // namespace

void LeaveBehind(State& state, pb::JobRecord& job, int position, Leftover::Kind kind) {
  const pb::Placement placement = job.allocation().placements(position);
  Node& node = state.nodes.at(placement.node());
  Vacate(state, job, position);
  Leftover& leftover = Add(state, node, kind, IdOf(job, position), placement);
  leftover.set_started(!job.attempt().steps().empty());
  if (auto fence = FenceOf(state.settings, job)) {
    leftover.set_user(job.user());
    *leftover.mutable_fence() = std::move(*fence);
  }
}

void OnUnwanted(State& state, Node& node, const pb::ReplicaReport& report) {
  if (report.has_sealed_job() && report.epoch() < state.cluster.epoch()) {
    const auto [recall, is_new] =
        node.recalled.try_emplace({report.id().attempt_uid(), report.id().position()});
    if (!recall->second && FindOrAdd(state, node, report).kind() == Leftover::KEPT) {
      pb::SchedulerMessage message;
      *message.mutable_recall()->mutable_id() = report.id();
      if (is_new) Send(state, node.record.name(), std::move(message));
      return;
    }
    recall->second = true;
  }
  if (report.status().phase() < pb::ReplicaStatus::ENDED) {
    if (const Leftover& leftover = FindOrAdd(state, node, report); leftover.kind() != Leftover::KEPT) {
      Kill(state, node, leftover);
    }
    return;
  }
  DropLeftovers(state, node, [&](const Leftover& leftover) { return IsSame(leftover.id(), report.id()); });
  if (report.status().parked() && !node.jobs.contains(report.id().job()) &&
      !node.spares.contains(report.id().job()))
    SendUnpark(state, report.id().job(), node.record.name());
  pb::SchedulerMessage message;
  *message.mutable_forget()->mutable_id() = report.id();
  Send(state, node.record.name(), std::move(message));
}

void DropLeftovers(State& state, Node& node, const std::function<bool(const Leftover&)>& is_gone) {
  auto& leftovers = *node.record.mutable_leftovers();
  const int before = leftovers.size();
  for (auto leftover = leftovers.begin(); leftover != leftovers.end();) {
    if (!is_gone(*leftover)) {
      ++leftover;
      continue;
    }
    const pb::ReplicaId& id = leftover->id();
    state.leftovers.erase(state.leftovers.find({id.job(), node.record.name()}));
    node.told_to_stop.erase({id.attempt_uid(), id.position()});
    if (state.jobs.contains(id.job())) state.jobs_to_advance.insert(id.job());
    WakeDependents(state, id.job());
    leftover = leftovers.erase(leftover);
  }
  if (leftovers.size() != before) Changed(state, node);
}

void AbandonStaleLeftovers(State& state, Node& node) {
  for (Leftover& leftover : *node.record.mutable_leftovers()) {
    if (leftover.kind() != Leftover::STALE || !node.connected) continue;
    leftover.set_kind(Leftover::ABANDONED);
    Changed(state, node);
    EmitEvent(state, node, pb::Event::NODE_NOTICE,
              Format("a replica of job {} does not end; its resources stay taken", leftover.id().job()));
  }
}

void StopKeptLeftovers(State& state, Node& node) {
  for (Leftover& leftover : *node.record.mutable_leftovers()) {
    if (leftover.kind() != Leftover::KEPT) continue;
    leftover.set_kind(Leftover::STALE);
    Changed(state, node);
    Kill(state, node, leftover);
  }
}

std::set<std::string> NodesWithLeftovers(const State& state, uint64_t job) {
  std::set<std::string> nodes;
  for (auto entry = state.leftovers.lower_bound({job, ""});
       entry != state.leftovers.end() && entry->first == job; ++entry) {
    nodes.insert(entry->second);
  }
  return nodes;
}

std::optional<std::string> NodeThatMayStillRun(const State& state, const pb::JobRecord& job) {
  const bool may_overlap = job.spec().on_node_lost() == "restart";
  for (const std::string& node : NodesWithLeftovers(state, job.id())) {
    for (const Leftover& leftover : state.nodes.at(node).record.leftovers()) {
      if (leftover.id().job() == job.id() && leftover.started() &&
          (!may_overlap || leftover.kind() == Leftover::KEPT)) {
        return node;
      }
    }
  }
  return std::nullopt;
}

}  // namespace muster::core
