// The main loop of muster-reducer.
#pragma once

#include <string>

#include "reducer/socket.h"

namespace reducer {

// Serves workers that prove that they know `key`. When workers fail or leave, the next ones start a new
// session, as after a restart by torchrun.
[[noreturn]] void Serve(const Socket& listener, const std::string& key);

}  // namespace reducer
