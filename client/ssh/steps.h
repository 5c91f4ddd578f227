// What muster-ssh does on one host: copies Muster's programs there if need be, and runs that host's own
// `muster` to make it a node or a standby, or to undo that.
#pragma once

#include "client/ssh/session.h"

namespace muster::ssh {

// Opens `session` and carries out `order`. `tell` gets progress messages. Returns a pb::HostSetup as JSON.
Result<std::string> CarryOut(const pb::SshOrder& order, Session& session,
                             const std::function<void(const std::string&)>& tell);

}  // namespace muster::ssh
