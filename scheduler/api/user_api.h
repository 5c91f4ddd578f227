// The methods for administering users, and for the audit log.
#pragma once

#include "proto/upkeep_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/controllers/experiments.h"

namespace muster::scheduler {

struct UserServices {
  Engine& engine;
  Access& access;
  Experiments& experiments;
};
using UserCall = Call<UserServices>;

Method<UserServices, pb::ListUsersRequest, pb::ListUsersResponse> ListUsers;
Method<UserServices, pb::DisableUserRequest, pb::User> DisableUser;
Method<UserServices, pb::EnableUserRequest, pb::User> EnableUser;
Method<UserServices, pb::RemoveUserRequest, pb::User> RemoveUser;
Method<UserServices, pb::ListAuditRequest, pb::ListAuditResponse> ListAudit;

}  // namespace muster::scheduler
