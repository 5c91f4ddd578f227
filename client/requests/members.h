// Calls about a cluster's schedulers and witnesses.
#pragma once

#include "apiclient/client.h"
#include "proto/standby_api.pb.h"

namespace muster::client {

// Null in a cluster without standbys.
const pb::MemberStatus* LeaderOf(const pb::Cluster& cluster);
// Whether it has standbys, all of them are in sync, and every member's etcd answers.
bool AreMembersWell(const pb::Cluster& cluster);
// Gives up at `deadline`, or after 10 s if that is later. A standby's error then says why none leads.
Result<pb::Cluster> AskLeader(Client& client, Deadline deadline = {});
// Waits for that. At `deadline` it returns the cluster as it is then.
Result<pb::Cluster> AwaitMembers(Client& client, Deadline deadline);
// Has the leader hand over to the standby `to`, or to any if that is empty. Returns the new leader's name.
Result<std::string> FailOver(Client& client, const std::string& to);
// Has the leader, which must be `leader`, go on alone.
Status EndReplication(Client& client, const std::string& leader);

}  // namespace muster::client
