// What is done on one host. Apart from copying the programs, that is the work of its own `muster`.
#pragma once

#include "client/ssh/session.h"

namespace muster::ssh {

// Returns a HostSetup as JSON.
Result<std::string> CarryOut(const pb::SshOrder& order, Session& session,
                             const std::function<void(const std::string&)>& tell);

}  // namespace muster::ssh
