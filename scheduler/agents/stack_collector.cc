#include "scheduler/agents/stack_collector.h"

#include "common/base/timestamps.h"
#include "scheduler/agents/activity.h"
#include "scheduler/core/orders.h"
#include "scheduler/diagnosis/stacks.h"

namespace muster::scheduler {

StackCollector::StackCollector(net::Executor& loop, const Engine& engine, Agents& agents)
    : loop_(loop), engine_(engine), agents_(agents), rounds_(loop) {
  agents.OnInspection(
      [this](const std::string& node, pb::Inspection inspection) { Take(node, std::move(inspection)); });
}

Status StackCollector::Start(const pb::JobRecord& job, Done done) {
  constexpr size_t kMostRounds = 64;
  constexpr size_t kMostCallers = 16;
  constexpr Millis kPatience = std::chrono::seconds(20);
  const Error busy{ErrorCode::kConflict, "too many stacks are being taken", "try again soon"};
  for (auto& [serial, entry] : rounds_.open()) {
    if (entry.round.attempt_uid != job.attempt().uid()) continue;
    if (entry.round.callers.size() == kMostCallers) return busy;
    entry.round.callers.push_back(std::move(done));
    return {};
  }
  if (rounds_.open().size() == kMostRounds) return busy;
  const uint64_t serial = rounds_.NewSerial();
  Round round{loop_, job.attempt().uid(), {std::move(done)}};
  round.gpu_waits = diagnosis::FindGpuWaits(ActivityOf(engine_.uncommitted(), job.attempt()));
  for (const pb::Replica& replica : job.attempt().replicas()) round.awaited.insert(replica.node());
  const std::vector<std::string> nodes(round.awaited.begin(), round.awaited.end());
  for (size_t at = 0; at < nodes.size(); ++at) {
    pb::SchedulerMessage message;
    message.mutable_inspect()->set_serial(serial);
    message.mutable_inspect()->set_attempt_uid(round.attempt_uid);
    // With two peers each, a node that is cut off has a part in more broken links than any other.
    for (size_t step = 1; step < std::min<size_t>(nodes.size(), 3); ++step) {
      if (auto peer = core::LinkTargetOf(engine_.uncommitted(), nodes[at], nodes[(at + step) % nodes.size()]))
        *message.mutable_inspect()->add_peers() = std::move(*peer);
    }
    if (agents_.Tell(nodes[at], std::move(message)).ok()) continue;
    round.awaited.erase(nodes[at]);
    round.absent.push_back(nodes[at]);
  }
  rounds_.Await(serial, std::move(round), kPatience);
  return {};
}

void StackCollector::Take(const std::string& node, pb::Inspection inspection) {
  rounds_.OnAnswer(inspection.serial(), node, [&](Round& round) {
    for (pb::Stack& stack : *inspection.mutable_stacks())
      round.stacks.emplace_back(std::move(stack)).set_node(node);
    for (pb::BrokenLink& link : *inspection.mutable_broken_links())
      round.broken_links.emplace_back(std::move(link)).set_from(node);
  });
}

void StackCollector::Round::Finish() {
  pb::Stacks grouped = diagnosis::GroupStacks(std::move(stacks), broken_links, gpu_waits);
  *grouped.mutable_taken_at() = ToTimestamp(loop.WallMicros());
  grouped.mutable_silent_nodes()->Add(absent.begin(), absent.end());
  grouped.mutable_silent_nodes()->Add(awaited.begin(), awaited.end());
  for (const Done& done : callers) done(grouped);
}

}  // namespace muster::scheduler
