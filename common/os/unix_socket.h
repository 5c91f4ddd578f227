// Unix sockets at paths of any length. `type` is SOCK_STREAM or SOCK_SEQPACKET.
#pragma once

#include <string>

#include "common/os/files.h"

namespace muster {

// Listens at `path`, replacing any file there. `mode` says who may connect.
Result<Fd> ListenUnix(const std::string& path, int type, mode_t mode = 0600);
// Fails with kUnavailable if nobody listens at `path`.
Result<Fd> ConnectUnix(const std::string& path, int type);

}  // namespace muster
