// Unix sockets at paths of any length. `type` is SOCK_STREAM or SOCK_SEQPACKET.
#pragma once

#include <string>

#include "common/os/files.h"

namespace muster {

// Replaces whatever is at `path`. `mode` says who may connect.
Result<Fd> ListenUnix(const std::string& path, int type, mode_t mode = 0600);
// kUnavailable if nobody listens there.
Result<Fd> ConnectUnix(const std::string& path, int type);

}  // namespace muster
