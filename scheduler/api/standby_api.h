// The methods that add standby schedulers, end their use, and move the lead.
#pragma once

#include "scheduler/api/call.h"
#include "scheduler/replication/leader.h"

namespace muster::scheduler {

struct StandbyServices {
  const Config& config;
  Engine& engine;
  // Null without standbys.
  replication::Leader* leader;
};
using StandbyCall = Call<StandbyServices>;

Method<StandbyServices, pb::InviteMembersRequest, pb::Invitations> InviteMembers;
Method<StandbyServices, pb::EndReplicationRequest, pb::EndReplicationResponse> EndReplication;
Method<StandbyServices, pb::FailOverRequest, pb::FailOverResponse> FailOver;

}  // namespace muster::scheduler
