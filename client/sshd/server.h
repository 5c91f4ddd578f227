// An SSH server that runs on the user's own machine, as ssh's ProxyCommand. It turns each channel into a step
// of a job, so a node or an image needs no sshd, and the scheduler's sign-in takes the place of keys.
#pragma once

#include <cstdint>
#include <string>

namespace muster::sshd {

// Speaks SSH on stdin and stdout until the client leaves, and then ends the process. `position` is that of
// the replica. Returns an exit status only if it cannot begin.
int Serve(const std::string& job, uint32_t position);

}  // namespace muster::sshd
