// HTTP/1.1 on Unix sockets and on TLS, on the event loop's thread.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>

#include "common/net/channel.h"
#include "common/net/http.h"

namespace muster::net {

struct Peer {
  // On a Unix socket, as the kernel tells it.
  std::optional<uid_t> uid;
  std::optional<PeerCertificate> certificate;
};

// Call it once. It does nothing if the client has left.
using Respond = std::function<void(HttpResponse)>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Sees each request before its body is read, so that a stranger cannot make the server hold one.
  virtual Status Admit(const Peer& peer, const HttpRequest& head) = 0;
  virtual void Handle(const Peer& peer, HttpRequest request, Respond respond) = 0;
  // An admitted request over TLS that asks for a WebSocket.
  virtual void Connect(const Peer& peer, const HttpRequest& head, std::shared_ptr<Channel> channel) = 0;
  // The answer to a request that is not admitted, malformed or too large.
  virtual HttpResponse Refusal(const HttpRequest& head, const Error& error) = 0;
};

class HttpServer {
 public:
  static constexpr size_t kMaxHeaderBytes = size_t{16} << 10;
  static constexpr size_t kMaxBodyBytes = size_t{4} << 20;
  // For each listener, not counting channels. Further clients wait in the kernel's queue.
  static constexpr size_t kMaxConnections = 4096;
  // On a Unix socket, for all but the server's own user.
  static constexpr size_t kMaxConnectionsPerUser = 1024;
  // For a handshake, for a whole request to arrive and for a response to leave.
  static constexpr Millis kPatience = std::chrono::seconds(30);

  // Both must outlive the server, and the loop must not run once the server is gone.
  HttpServer(EventLoop& loop, HttpHandler& handler) : loop_(loop), handler_(handler) {}

  Status ListenUnix(const std::string& path, mode_t mode);
  // Returns the port, which the kernel chooses if it is 0.
  Result<uint16_t> ListenTls(const HostPort& address, const TlsContext& tls);

 private:
  EventLoop& loop_;
  HttpHandler& handler_;
};

}  // namespace muster::net
