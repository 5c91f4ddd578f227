#include "nodeagent/launch/ports.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "nodeagent/contract/port_claim.h"

namespace muster::agent {
namespace {

Fd Bind(int family, const void* address, size_t size) {
  Fd fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return bind(fd.get(), static_cast<const sockaddr*>(address), static_cast<socklen_t>(size)) == 0
             ? std::move(fd)
             : Fd();
}

bool IsFree(uint16_t port) {
  const sockaddr_in any4{.sin_family = AF_INET, .sin_port = htons(port)};
  if (!Bind(AF_INET, &any4, sizeof(any4)).valid()) return false;
  const sockaddr_in6 any6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  return Bind(AF_INET6, &any6, sizeof(any6)).valid() || errno != EADDRINUSE;
}

}  // namespace

Result<PortRange> ParsePortRange(std::string_view text) {
  const auto ends = Split(text, '-');
  if (ends.size() != 2) {
    return Invalid(Quoted(text) + " is not a range of ports", "write FIRST-LAST, such as 20000-28999");
  }
  MUSTER_ASSIGN(const int64_t first, ParseInteger(ends[0], 1024, UINT16_MAX));
  MUSTER_ASSIGN(const int64_t last, ParseInteger(ends[1], first, UINT16_MAX));
  return PortRange{static_cast<uint16_t>(first), static_cast<uint16_t>(last)};
}

Result<Port> Ports::Reserve() {
  const uint32_t count = range_.last - range_.first + (range_.probe() == 0 ? 1 : 0);
  for (uint32_t tried = 0; tried < count; ++tried) {
    const auto number = static_cast<uint16_t>(range_.first + cursor_++ % count);
    if (Fd claim = supervisor::ClaimPort(number); claim.valid() && IsFree(number))
      return Port{number, std::move(claim)};
  }
  return Error{ErrorCode::kFailed, Format("no port from {} to {} is free", range_.first, range_.last),
               "widen `ports` in the agent's configuration"};
}

}  // namespace muster::agent
