#include "scheduler/server/inspections.h"

#include "common/process.h"
#include "common/timestamps.h"
#include "scheduler/core/orders.h"
#include "scheduler/diagnosis/stacks.h"

namespace muster::server {

struct Inspections::Round {
  explicit Round(net::EventLoop& loop) : deadline(loop) {}

  net::Timer deadline;
  std::string attempt_uid;
  std::set<std::string> awaited;
  std::vector<std::string> absent;
  std::vector<pb::Stack> stacks;
  std::vector<pb::BrokenLink> broken_links;
  std::vector<Done> callers;
};

// A late answer to an earlier scheduler must not match.
Inspections::Inspections(net::EventLoop& loop, const Engine& engine, Agents& agents)
    : loop_(loop), engine_(engine), agents_(agents), last_serial_(RandomSeed() >> 16) {
  agents.OnInspection(
      [this](const std::string& node, pb::Inspection inspection) { Take(node, std::move(inspection)); });
}

Status Inspections::Start(const pb::JobRecord& job, Done done) {
  constexpr size_t kMostRounds = 64;
  constexpr size_t kMostCallers = 16;
  constexpr Millis kPatience = std::chrono::seconds(20);
  const Error busy{ErrorCode::kConflict, "too many stacks are being taken", "try again soon"};
  for (const auto& [serial, round] : rounds_) {
    if (round->attempt_uid != job.attempt().uid()) continue;
    if (round->callers.size() == kMostCallers) return busy;
    round->callers.push_back(std::move(done));
    return {};
  }
  if (rounds_.size() == kMostRounds) return busy;
  const uint64_t serial = ++last_serial_;
  Round& round = *(rounds_[serial] = std::make_shared<Round>(loop_));
  round.attempt_uid = job.attempt().uid();
  round.callers.push_back(std::move(done));
  for (const pb::Replica& replica : job.attempt().replicas()) round.awaited.insert(replica.node());
  const std::vector<std::string> nodes(round.awaited.begin(), round.awaited.end());
  for (size_t at = 0; at < nodes.size(); ++at) {
    pb::SchedulerMessage message;
    message.mutable_inspect()->set_serial(serial);
    message.mutable_inspect()->set_attempt_uid(round.attempt_uid);
    // With two peers each, a node that is cut off has a part in more broken links than any other.
    for (size_t step = 1; step < std::min<size_t>(nodes.size(), 3); ++step) {
      if (auto peer = core::LinkTargetOf(engine_.state(), nodes[at], nodes[(at + step) % nodes.size()]))
        *message.mutable_inspect()->add_peers() = std::move(*peer);
    }
    if (agents_.Tell(nodes[at], std::move(message)).ok()) continue;
    round.awaited.erase(nodes[at]);
    round.absent.push_back(nodes[at]);
  }
  round.deadline.Start(round.awaited.empty() ? Millis(0) : kPatience, [this, serial] { Finish(serial); });
  return {};
}

void Inspections::Take(const std::string& node, pb::Inspection inspection) {
  const auto found = rounds_.find(inspection.serial());
  if (found == rounds_.end() || found->second->awaited.erase(node) == 0) return;
  Round& round = *found->second;
  for (pb::Stack& stack : *inspection.mutable_stacks())
    round.stacks.emplace_back(std::move(stack)).set_node(node);
  for (pb::BrokenLink& link : *inspection.mutable_broken_links())
    round.broken_links.emplace_back(std::move(link)).set_from(node);
  if (round.awaited.empty()) Finish(inspection.serial());
}

void Inspections::Finish(uint64_t serial) {
  const std::shared_ptr<Round> round = rounds_.extract(serial).mapped();
  pb::Stacks stacks = diagnosis::GroupStacks(std::move(round->stacks), round->broken_links);
  *stacks.mutable_taken_at() = ToTimestamp(WallMicros());
  stacks.mutable_silent_nodes()->Add(round->absent.begin(), round->absent.end());
  stacks.mutable_silent_nodes()->Add(round->awaited.begin(), round->awaited.end());
  for (const Done& done : round->callers) done(stacks);
}

}  // namespace muster::server
