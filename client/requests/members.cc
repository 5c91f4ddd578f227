#include "client/requests/members.h"

#include <algorithm>
#include <thread>

#include "common/net/event_loop.h"

namespace muster::client {

const pb::MemberStatus* LeaderOf(const pb::Cluster& cluster) {
  const auto found = std::ranges::find(cluster.members(), pb::MemberStatus::LEADER, &pb::MemberStatus::role);
  return found == cluster.members().end() ? nullptr : &*found;
}

bool AreMembersWell(const pb::Cluster& cluster) {
  return !cluster.members().empty() &&
         std::ranges::all_of(cluster.members(), [](const pb::MemberStatus& member) {
           return member.etcd_healthy() && (member.in_sync() || member.role() == pb::MemberStatus::WITNESS);
         });
}

Result<pb::Cluster> AskLeader(Client& client, Deadline deadline) {
  return client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest(),
                                  std::max(deadline, net::MonotonicNow() + std::chrono::seconds(10)));
}

Result<pb::Cluster> AwaitMembers(Client& client, Deadline deadline) {
  client.ExpectScheduler();
  for (;; std::this_thread::sleep_for(Millis(50))) {
    auto cluster = AskLeader(client, deadline);
    if (!cluster.ok() || cluster->members().empty() || AreMembersWell(*cluster) ||
        net::MonotonicNow() >= deadline)
      return cluster;
  }
}

Result<std::string> FailOver(Client& client, const std::string& to) {
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  pb::FailOverRequest request;
  request.set_to(to);
  if (const pb::MemberStatus* leader = LeaderOf(cluster)) request.set_from(leader->name());
  MUSTER_ASSIGN(const pb::FailOverResponse moved, client.Call<pb::FailOverResponse>("FailOver", request));
  if (to.empty() || moved.leader() == to) return moved.leader();
  return Error{ErrorCode::kConflict, moved.leader() + " has taken over instead", "run this again"};
}

Status EndReplication(Client& client, const std::string& leader) {
  pb::EndReplicationRequest request;
  request.set_leader(leader);
  MUSTER_TRY(client.Call<pb::EndReplicationResponse>("EndReplication", request));
  return {};
}

}  // namespace muster::client
