#include "nodeagent/launch/link_probe.h"

#include <netdb.h>
#include <poll.h>

#include <cstring>

#include "common/base/text.h"
#include "common/net/event_loop.h"

namespace muster::agent {
namespace {

Error ErrorOf(int number) {
  return {number == ECONNREFUSED ? ErrorCode::kDenied : ErrorCode::kFailed, Lower(std::strerror(number))};
}

}  // namespace

Result<Fd> TcpSocket(int (*call)(int, const sockaddr*, socklen_t), const std::string& address,
                     uint32_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return Invalid(Quoted(address) + " is no address");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd.valid() && (call(fd.get(), found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS))
    return fd;
  return ErrorOf(errno);
}

Status AwaitConnection(const Result<Fd>& attempt, Millis deadline) {
  MUSTER_TRY(attempt);
  pollfd watched{attempt->get(), POLLOUT, 0};
  const auto left = static_cast<int>(std::max(deadline - net::MonotonicNow(), Millis(0)).count());
  if (TEMP_FAILURE_RETRY(poll(&watched, 1, left)) <= 0) return Error{ErrorCode::kFailed, "no answer"};
  int failure = 0;
  socklen_t size = sizeof(failure);
  getsockopt(attempt->get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  return failure == 0 ? Status() : ErrorOf(failure);
}

LinkProbe::LinkProbe(const pb::LinkTarget& target)
    : attempt_(TcpSocket(connect, target.address(), target.port())),
      deadline_(net::MonotonicNow() + Millis(target.timeout_ms())) {}

Status LinkProbe::Await() const {
  const Status reached = AwaitConnection(attempt_, deadline_);
  return reached.ok() || reached.error().code == ErrorCode::kDenied ? Status() : reached;
}

}  // namespace muster::agent
