// Limits logins by SSH to the users who have a job on this node, through a line in sshd's PAM configuration.
// Whenever that check cannot be made, it lets everybody in, so that no fault locks the administrators out.
#pragma once

#include <string>
#include <vector>

#include "nodeagent/config/config.h"
#include "proto/agent.pb.h"

namespace muster::agent {

inline constexpr const char* kLoginFlag = "may-log-in";
// The exit code of `muster-agent --may-log-in` that turns a user away. Any other lets them in.
inline constexpr int kLoginRefused = 77;

// Adds the line for the agent with these configuration files, or removes it.
Status SetUpSshAccess(bool is_limited, const std::vector<std::string>& config_paths);
// Keeps the cluster's administrators on disk, so that they can log in while the scheduler is away.
Status SaveAdmins(const Config& config, const pb::Admins& admins);

bool MayLogIn(const Config& config, const std::string& user);

}  // namespace muster::agent
