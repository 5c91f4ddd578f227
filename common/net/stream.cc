#include "common/net/stream.h"

#include <linux/pkt_sched.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <climits>

#include "common/net/event_loop.h"
#include "common/net/openssl.h"

namespace muster::net {
namespace {

Status Await(int fd, short events, const Patience& patience) {
  std::array<pollfd, 2> watched = {{{fd, events, 0}, {patience.interrupt_fd, POLLIN, 0}}};
  const Millis turn(patience.is_still_wanted ? 50 : INT_MAX);
  const auto left = [&] {
    return static_cast<int>(std::clamp(patience.deadline - MonotonicNow(), Millis(0), turn).count());
  };
  while (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), left())) <= 0) {
    if (left() == 0 || !patience.is_still_wanted || !patience.is_still_wanted())
      return Error{ErrorCode::kUnavailable, "no answer in time"};
  }
  if (watched[1].revents != 0) return Error{ErrorCode::kInterrupted, "interrupted"};
  return {};
}

Result<Fd> Connect(const addrinfo& address, const Patience& patience) {
  Fd fd(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  int failure = connect(fd.get(), address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  if (failure == EINPROGRESS) {
    MUSTER_TRY(Await(fd.get(), POLLOUT, patience));
    socklen_t size = sizeof(failure);
    getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  }
  if (failure != 0) return Error{ErrorCode::kUnavailable, strerror(failure)};
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // A host that has died closes nothing, and some calls may take hours.
  constexpr int kProbeSeconds = 5;
  constexpr int kDeadAfterMillis = 30'000;
  setsockopt(fd.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL})
    setsockopt(fd.get(), IPPROTO_TCP, option, &kProbeSeconds, sizeof(int));
  setsockopt(fd.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &kDeadAfterMillis, sizeof(int));
  return fd;
}

Result<Fd> Connect(const HostPort& server, const Patience& patience) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int failure = getaddrinfo(server.host.c_str(), std::to_string(server.port).c_str(), &hints, &first);
  if (failure != 0) return Error{ErrorCode::kUnavailable, gai_strerror(failure)};
  const Owned<addrinfo, freeaddrinfo> owner(first);
  for (const addrinfo* address = first;; address = address->ai_next) {
    auto fd = Connect(*address, patience);
    if (fd.ok() || address->ai_next == nullptr) return fd;
  }
}

}  // namespace

Patience Patience::For(Millis timeout, int interrupt_fd) { return {MonotonicNow() + timeout, interrupt_fd}; }

Result<Fd> ListenTcp(HostPort& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int failure = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (failure != 0) return Invalid(address.Text() + ": " + gai_strerror(failure));
  const Owned<addrinfo, freeaddrinfo> owner(found);
  Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (bind(fd.get(), found->ai_addr, found->ai_addrlen) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), found->ai_addr, &found->ai_addrlen) != 0)
    return SystemError("cannot listen on " + address.Text());
  // Both families have the port at the same place.
  address.port = ntohs(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_port);
  return fd;
}

void YieldToOtherTraffic(int socket) {
  // DSCP CS1. Setting it resets the priority, which therefore comes last.
  constexpr int kLowEffort = 0x20;
  constexpr int kPriority = TC_PRIO_BULK;
  setsockopt(socket, IPPROTO_IP, IP_TOS, &kLowEffort, sizeof(int));
  setsockopt(socket, IPPROTO_IPV6, IPV6_TCLASS, &kLowEffort, sizeof(int));
  setsockopt(socket, SOL_SOCKET, SO_PRIORITY, &kPriority, sizeof(int));
}

void Stream::FreeSession::operator()(SSL* session) const { SSL_free(session); }

template <typename Attempt>
Result<size_t> Stream::Retry(const Attempt& attempt, short events, const Patience& patience) {
  while (true) {
    if (session_) ERR_clear_error();
    const ssize_t result = attempt();
    if (result > 0) return static_cast<size_t>(result);
    bool blocked = result < 0 && errno == EAGAIN;
    if (session_) {
      const int need = SSL_get_error(session_.get(), static_cast<int>(result));
      blocked = need == SSL_ERROR_WANT_READ || need == SSL_ERROR_WANT_WRITE;
      events = need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    }
    if (!blocked) return Error{ErrorCode::kUnavailable, "the connection was closed"};
    MUSTER_TRY(Await(fd(), events, patience));
  }
}

Status Stream::Handshake(const TlsContext& tls, int (*step)(SSL*), const Patience& patience) {
  session_.reset(tls.NewSession());
  SSL_set_fd(session_.get(), fd());
  MUSTER_TRY(Retry([&] { return step(session_.get()); }, POLLIN, patience));
  return {};
}

Result<Stream> Stream::ConnectTls(const HostPort& server, const TlsContext& tls, const Patience& patience) {
  auto socket = Connect(server, patience);
  if (!socket.ok()) return socket.error().At("cannot connect to " + server.Text());
  Stream stream(std::move(*socket));
  if (stream.Handshake(tls, SSL_connect, patience).ok()) return stream;
  return HandshakeError(stream.session_.get(), server.Text());
}

Result<Stream> Stream::AcceptTls(Fd socket, const TlsContext& tls, const Patience& patience) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  Stream stream(std::move(socket));
  MUSTER_TRY(stream.Handshake(tls, SSL_accept, patience));
  return stream;
}

Status Stream::Write(std::string_view bytes, const Patience& patience) {
  const auto attempt = [&]() -> ssize_t {
    if (session_) return SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size()));
    return send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  };
  while (!bytes.empty()) {
    MUSTER_ASSIGN(const size_t size, Retry(attempt, POLLOUT, patience));
    bytes.remove_prefix(size);
  }
  return {};
}

Result<size_t> Stream::ReadSome(char* into, size_t size, const Patience& patience) {
  const auto attempt = [&]() -> ssize_t {
    if (session_) return SSL_read(session_.get(), into, static_cast<int>(size));
    return recv(fd(), into, size, MSG_DONTWAIT);
  };
  return Retry(attempt, POLLIN, patience);
}

Status Stream::ReadExactly(char* into, size_t size, const Patience& patience) {
  for (size_t done = 0; done < size;) {
    MUSTER_ASSIGN(const size_t more, ReadSome(into + done, size - done, patience));
    done += more;
  }
  return {};
}

Status Stream::WriteMessage(std::string_view message, const Patience& patience) {
  const uint32_t size = htonl(static_cast<uint32_t>(message.size()));
  MUSTER_TRY(Write({reinterpret_cast<const char*>(&size), sizeof(size)}, patience));
  return Write(message, patience);
}

Result<std::string> Stream::ReadMessage(const Patience& patience) {
  uint32_t size = 0;
  MUSTER_TRY(ReadExactly(reinterpret_cast<char*>(&size), sizeof(size), patience));
  if (ntohl(size) > kMaxMessageBytes) return Error{ErrorCode::kTooLarge, "a message is over 16 MiB"};
  std::string message(ntohl(size), '\0');
  MUSTER_TRY(ReadExactly(message.data(), message.size(), patience));
  return message;
}

std::optional<PeerCertificate> Stream::peer() const {
  return session_ ? VerifiedPeer(session_.get()) : std::nullopt;
}

}  // namespace muster::net
