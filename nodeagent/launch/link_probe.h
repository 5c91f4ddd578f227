// Tests whether this node can reach another over TCP.
#pragma once

#include <sys/socket.h>

#include "common/base/units.h"
#include "common/os/files.h"
#include "proto/launch.pb.h"

namespace muster::agent {

// Creates a non-blocking TCP socket, and applies `call`, which is bind or connect, to it.
Result<Fd> TcpSocket(int (*call)(int, const sockaddr*, socklen_t), const std::string& address, uint32_t port);
// Blocks until the connect begun by TcpSocket ends, or until `deadline` on the monotonic clock. A refused
// connection is kDenied.
Status AwaitConnection(const Result<Fd>& attempt, Millis deadline);

// Starts to connect on construction, so that several probes can run at once.
class LinkProbe {
 public:
  explicit LinkProbe(const pb::LinkTarget& target);

  // Blocks until the target's timeout at most. A refused connection counts as success, as it proves the
  // route.
  Status Await() const;

 private:
  Result<Fd> attempt_;
  Millis deadline_;
};

}  // namespace muster::agent
