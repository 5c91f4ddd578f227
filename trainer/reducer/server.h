#pragma once

#include <string>

#include "reducer/socket.h"

namespace reducer {

// For ever. When workers fail or leave, it serves the next who know the key, as after a restart by torchrun.
[[noreturn]] void Serve(const Socket& listener, const std::string& key);

}  // namespace reducer
