#include "nodeagent/contract/port_claim.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/format.h"

namespace muster::supervisor {

// An abstract socket's name belongs to the network namespace, as a port does, and goes with its holder.
Fd ClaimPort(uint16_t port) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length =
      Format("muster-port-{}", port).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0 ? std::move(fd) : Fd();
}

}  // namespace muster::supervisor
