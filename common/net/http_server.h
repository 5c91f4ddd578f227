// An HTTP/1.1 server for Unix sockets and TLS. It runs, and calls its handler, on the event loop's thread.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>

#include "common/net/channel.h"
#include "common/net/http.h"

namespace muster::net {

// What the connection proves about the client.
struct Peer {
  // The client's user, as the kernel reports it. Set only on a Unix socket.
  std::optional<uid_t> uid;
  // Set if the client presented a valid certificate over TLS.
  std::optional<PeerCertificate> certificate;
};

// Sends the response to a request. Call it once, now or later. Does nothing if the client has disconnected.
using Respond = std::function<void(HttpResponse)>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Decides on each request before its body is read, so that an unauthenticated client cannot make the server
  // buffer a body. An error refuses the request.
  virtual Status Admit(const Peer& peer, const HttpRequest& head) = 0;
  // Handles an admitted request, now with its body.
  virtual void Handle(const Peer& peer, HttpRequest request, Respond respond) = 0;
  // Called instead of Handle for an admitted request over TLS that asks for a WebSocket. The handler must
  // call Open on `channel` to accept it.
  virtual void Connect(const Peer& peer, const HttpRequest& head, std::shared_ptr<Channel> channel) = 0;
  // The answer to a request that is not admitted, malformed or too large.
  virtual HttpResponse Refusal(const HttpRequest& head, const Error& error) = 0;
};

class HttpServer {
 public:
  static constexpr size_t kMaxHeaderBytes = size_t{16} << 10;
  static constexpr size_t kMaxBodyBytes = size_t{4} << 20;
  // Per listener, not counting WebSocket channels. Further clients wait in the kernel's queue.
  static constexpr size_t kMaxConnections = 4096;
  // Applies on a Unix socket, to every user but the one that runs the server.
  static constexpr size_t kMaxConnectionsPerUser = 1024;
  // The timeout for each of these: the TLS handshake, receiving a whole request, and sending a response.
  static constexpr Millis kPatience = std::chrono::seconds(30);

  // `loop` and `handler` must outlive the server, and the loop must not run once the server is destroyed.
  HttpServer(EventLoop& loop, HttpHandler& handler) : loop_(loop), handler_(handler) {}

  Status ListenUnix(const std::string& path, mode_t mode);
  // Returns the port. If `address.port` is 0, the kernel chooses one. With `only_ipv6`, "::" leaves IPv4 to
  // others.
  Result<uint16_t> ListenTls(const HostPort& address, const TlsContext& tls, bool only_ipv6 = false);

 private:
  EventLoop& loop_;
  HttpHandler& handler_;
};

}  // namespace muster::net
