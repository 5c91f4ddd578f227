// Keeps the agents of one machine from giving a TCP port to two replicas.
#pragma once

#include <cstdint>

#include "common/os/files.h"

namespace muster::supervisor {

// The claim lasts while the result is open. Invalid if another process has the claim.
Fd ClaimPort(uint16_t port);

}  // namespace muster::supervisor
