#include "reducer/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <thread>

namespace reducer {
namespace {

using Address = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Address Parse(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (colon == std::string::npos ||
      getaddrinfo(host.c_str(), address.c_str() + colon + 1, &hints, &found) != 0) {
    throw std::runtime_error("'" + address + "' is not an address and a port");
  }
  return {found, freeaddrinfo};
}

int NewDescriptor(const Address& address) {
  return socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

std::optional<size_t> Moved(ssize_t bytes) {
  if (bytes > 0) return bytes;
  return bytes < 0 && (errno == EAGAIN || errno == EINTR) ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

// A host that has died is noticed in half a minute, unless bytes are on their way to it.
Socket::Socket(int fd) : fd_(fd) {
  for (const auto& [level, option, value] : {std::tuple(SOL_SOCKET, int{SO_KEEPALIVE}, 1),
                                             {SOL_SOCKET, SO_REUSEADDR, 1},
                                             {SOL_TCP, TCP_NODELAY, 1},
                                             {SOL_TCP, TCP_KEEPIDLE, 15},
                                             {SOL_TCP, TCP_KEEPINTVL, 5},
                                             {SOL_TCP, TCP_KEEPCNT, 3}}) {
    setsockopt(fd, level, option, &value, sizeof(value));
  }
}

Socket::~Socket() {
  if (fd_ >= 0) close(fd_);
}

Socket Socket::Listen(const std::string& address) {
  const Address parsed = Parse(address);
  Socket listener(NewDescriptor(parsed));
  if (bind(listener.fd_, parsed->ai_addr, parsed->ai_addrlen) == 0 && listen(listener.fd_, SOMAXCONN) == 0)
    return listener;
  throw std::runtime_error("cannot listen on " + address + ": " + std::strerror(errno));
}

Socket Socket::Connect(const std::string& address, Clock::time_point deadline) {
  const Address parsed = Parse(address);
  while (true) {
    Socket attempt(NewDescriptor(parsed));
    int error = connect(attempt.fd_, parsed->ai_addr, parsed->ai_addrlen) == 0 ? 0 : errno;
    if (pollfd watched{attempt.fd_, POLLOUT, 0}; error == EINPROGRESS) {
      socklen_t size = sizeof(error);
      error = ETIMEDOUT;
      if (Await({&watched, 1}, deadline)) getsockopt(attempt.fd_, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error == 0) return attempt;
    if (Clock::now() >= deadline)
      throw std::runtime_error("cannot reach the reducer at " + address + ": " + std::strerror(error));
    std::this_thread::sleep_for(Millis(20));
  }
}

std::optional<Socket> Socket::Accept() const {
  const int fd = accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  return fd < 0 ? std::nullopt : std::optional(Socket(fd));
}

std::optional<size_t> Socket::Send(std::span<const char> bytes) const {
  return bytes.empty() ? 0 : Moved(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::optional<size_t> Socket::Receive(std::span<char> room) const {
  return room.empty() ? 0 : Moved(recv(fd_, room.data(), room.size(), 0));
}

bool Await(std::span<pollfd> watched, Clock::time_point deadline) {
  while (true) {
    const Millis left =
        std::clamp(std::chrono::ceil<Millis>(deadline - Clock::now()), Millis(0), Millis(60'000));
    if (poll(watched.data(), watched.size(), static_cast<int>(left.count())) > 0) return true;
    if (Clock::now() >= deadline) return false;
  }
}

}  // namespace reducer
