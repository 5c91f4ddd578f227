// Whether this node reaches another.
#pragma once

#include <sys/socket.h>

#include "common/base/units.h"
#include "common/os/files.h"
#include "proto/launch.pb.h"

namespace muster::agent {

// Calls bind or connect on a new socket that does not block.
Result<Fd> TcpSocket(int (*call)(int, const sockaddr*, socklen_t), const std::string& address, uint32_t port);
// It blocks. A refusal is kDenied.
Status AwaitConnection(const Result<Fd>& attempt, Millis deadline);

// It sets out when it is made.
class LinkProbe {
 public:
  explicit LinkProbe(const pb::LinkTarget& target);

  // It blocks.
  Status Await() const;

 private:
  Result<Fd> attempt_;
  Millis deadline_;
};

}  // namespace muster::agent
