// How a host becomes a member, and stops being one.
#pragma once

#include "scheduler/replication/membership.h"
#include "scheduler/store/store.h"

namespace muster::replication {

// Makes a new set of members, with an authority of its own. `configuration` is the text for the standbys.
Result<pb::Invitations> Invite(const pb::InviteMembersRequest& request, const store::Store& store,
                               const std::string& configuration);

// Both return notes for the administrator. The host's etcd must be stopped, and so must its scheduler, unless
// that is the founder's or the one that goes on alone.
//
// Accepting an invitation a second time changes nothing.
Result<std::vector<std::string>> Accept(const Config& config, const pb::Invitation& invitation);
// A standby that has seen its leader go on alone deletes its copies. Any other sets them aside.
Result<std::vector<std::string>> Leave(const Config& config);

}  // namespace muster::replication
