// A node's part in noticing deaths and in fencing.
#include "tests/simulator/node.h"

namespace muster::sim {

void Node::Isolate(Millis duration) {
  Millis& until = truth_.isolated_until[name_];
  until = std::max(until, time_.now() + duration);
}

void Node::FenceAndGetReady(Replica& replica) {
  if (replica.report.status().phase() != pb::ReplicaStatus::PREPARING) return;
  const Millis lease(replica.fence.lease_ms());
  if (!replica.fence.earlier_attempts().empty()) {
    const Millis blocked = std::max(no_shared_disk_until_ - time_.now(), Millis(0));
    if (blocked == Millis(0)) {
      for (const std::string& uid : replica.fence.earlier_attempts()) truth_.fence_files.insert(uid);
      replica.fence.clear_earlier_attempts();
    }
    return Later(replica, blocked > Millis(0) ? blocked : lease * 3 / 2,
                 [this](Replica& same) { FenceAndGetReady(same); });
  }
  replica.report.mutable_status()->set_phase(pb::ReplicaStatus::PREPARED);
  LifeOf(replica).prepared = true;
  Report(replica);
  if (lease == Millis(0)) return;
  LifeOf(replica).lease_until = time_.now() + lease;
  Later(replica, lease / 4, [this](Replica& same) { ReadFence(same); });
}

void Node::ReadFence(Replica& replica) {
  if (replica.report.status().phase() >= pb::ReplicaStatus::ENDED || replica.fence.lease_ms() == 0) return;
  // A write just before the read, which a cut from the shared disk may just have spared.
  WriteToSharedDisk(replica);
  if (time_.now() < no_shared_disk_until_) {
    pb::AgentMessage request;
    request.set_lease_from_ms(time_.now().count());
    Send(request);
  } else if (truth_.fence_files.contains(replica.report.id().attempt_uid())) {
    return Yield(replica);
  } else {
    Renew(replica, time_.now());
  }
  Later(replica, Millis(replica.fence.lease_ms()) / 4, [this](Replica& same) { ReadFence(same); });
}

void Node::Renew(Replica& replica, Millis from) {
  std::optional<Millis>& until = LifeOf(replica).lease_until;
  if (!until || replica.fence.lease_ms() == 0) return;
  until = std::max(*until, from + Millis(replica.fence.lease_ms()));
  if (const auto start = std::exchange(replica.held_start, std::nullopt)) Start(replica, *start);
}

bool Node::HasLease(const Replica& replica) {
  return time_.now() < LifeOf(replica).lease_until.value_or(Millis::max());
}

void Node::WriteToSharedDisk(Replica& replica) {
  const pb::ReplicaStatus& status = replica.report.status();
  if (replica.fence.lease_ms() == 0 || !HasLease(replica) || status.phase() != pb::ReplicaStatus::RUNNING ||
      replica.orphaned || status.processes(0).has_exit_code() || truth_.was_restored) {
    return;
  }
  const pb::ReplicaId& id = replica.report.id();
  uint32_t& newest = truth_.newest_writers[id.job()];
  Expect(id.attempt() >= newest, 4, "attempt {} of job {} writes after attempt {} has", id.attempt(),
         id.job(), newest);
  newest = id.attempt();
}

void Node::Yield(Replica& replica) {
  replica.fence.clear_lease_ms();
  pb::ReplicaStatus& status = *replica.report.mutable_status();
  const bool has_exited = !status.processes().empty() && status.processes(0).has_exit_code();
  if (status.phase() >= pb::ReplicaStatus::ENDED || has_exited) return;
  status.set_error("a later attempt has taken its place");
  status.set_node_at_fault(true);
  Stop(replica, Millis(0));
}

void Node::WatchPeers(Replica& replica) {
  if (replica.report.status().phase() >= pb::ReplicaStatus::ENDED) return;
  if (const pb::AgentMessage report = PeerReport(); !report.peers().missed().empty()) Send(report);
  Later(replica, Millis(500), [this](Replica& same) { WatchPeers(same); });
}

pb::AgentMessage Node::PeerReport() const {
  const auto is_isolated = [&](const std::string& node) {
    const auto found = truth_.isolated_until.find(node);
    return found != truth_.isolated_until.end() && time_.now() < found->second;
  };
  pb::AgentMessage message;
  pb::PeerReport& report = *message.mutable_peers();
  for (const auto& [key, replica] : replicas_) {
    for (const std::string& node : replica.watched)
      is_isolated(name_) || is_isolated(node) ? report.add_missed(node) : report.add_heard(node);
  }
  return message;
}

}  // namespace muster::sim
