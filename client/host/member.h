// Makes this host a member of a cluster with standby schedulers, or undoes that. Needs root.
#pragma once

#include "common/base/result.h"
#include "proto/admin_output.pb.h"
#include "proto/standby_api.pb.h"

namespace muster::host {

// Installs the programs and etcd, and starts nothing. The result has this host's name and clock, and the
// address from which it reaches the IP address `leader`.
Result<pb::HostSetup> PrepareMember(const std::string& leader);
// Starts etcd and, except on a witness, the scheduler.
Result<pb::HostSetup> JoinMembers(const pb::Invitation& invitation);
// Removes etcd's member, and also the scheduler unless that is the one that has gone on alone.
Result<pb::HostSetup> LeaveMembers();

}  // namespace muster::host
