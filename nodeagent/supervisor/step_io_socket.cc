#include "nodeagent/supervisor/step_io_socket.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/os/unix_socket.h"

namespace muster::supervisor {

Status StepIoSocket::Listen(const std::string& path) {
  if (listener_.valid()) return {};
  MUSTER_ASSIGN(listener_, ListenUnix(path, SOCK_SEQPACKET));
  fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
  return {};
}

void StepIoSocket::Watch(std::vector<pollfd>& watched) const {
  watched.push_back({listener_.get(), POLLIN, 0});
  for (const Caller& caller : callers_) watched.push_back({caller.fd.get(), POLLIN, 0});
}

void StepIoSocket::Serve(const Answer& answer) {
  while (listener_.valid()) {
    Fd fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!fd.valid()) break;
    callers_.push_back({std::move(fd)});
  }
  // One exchange may be what an earlier one waits for.
  while (std::erase_if(callers_, [&](Caller& caller) { return Serve(caller, answer); }) > 0) {
  }
}

bool StepIoSocket::Serve(Caller& caller, const Answer& answer) {
  const ssize_t size = recv(caller.fd.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
  if (size == 0 || (size < 0 && errno != EAGAIN)) return true;
  if (size > 0) {
    std::string packet(size, '\0');
    if (recv(caller.fd.get(), packet.data(), packet.size(), 0) != size ||
        !caller.order.emplace().ParseFromString(packet))
      return true;
  }
  const auto result = caller.order ? answer(*caller.order) : std::nullopt;
  if (!result) return false;
  const std::string packet = result->SerializeAsString();
  send(caller.fd.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
  return true;
}

}  // namespace muster::supervisor
