// One connection, over TLS or a Unix socket, used by blocking calls from one thread at a time.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/net/address.h"
#include "common/net/tls.h"
#include "common/os/files.h"

namespace muster::net {

// When a call gives up: with kUnavailable at `deadline`, on the clock of MonotonicNow, and with kInterrupted
// once `interrupt_fd` is readable.
struct Patience {
  Millis deadline;
  int interrupt_fd = -1;
  // If set, it is asked after every 50 ms of waiting, and false ends the call with kUnavailable.
  std::function<bool()> is_still_wanted = {};

  static Patience For(Millis timeout, int interrupt_fd = -1);
};

// A TCP socket that listens at an IP address. With port 0 the kernel chooses one, and `address` then has it.
Result<Fd> ListenTcp(HostPort& address);
// Marks the socket's packets as less important than all others, for this host's queues and for switches.
void YieldToOtherTraffic(int socket);

class Stream {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{16} << 20;

  // Fails with kUnavailable if `server` cannot be reached in time, and with kDenied if it is not trusted.
  static Result<Stream> ConnectTls(const HostPort& server, const TlsContext& tls, const Patience& patience);
  // Does the server's side of the handshake on an accepted socket.
  static Result<Stream> AcceptTls(Fd socket, const TlsContext& tls, const Patience& patience);
  // Without TLS.
  explicit Stream(Fd socket) : socket_(std::move(socket)) {}

  // After a failure the stream must not be used again.
  Status Write(std::string_view bytes, const Patience& patience);
  // Returns how many bytes it has read, which is at least one.
  Result<size_t> ReadSome(char* into, size_t size, const Patience& patience);
  // A message follows its size, as a 32-bit big-endian number.
  Status WriteMessage(std::string_view message, const Patience& patience);
  Result<std::string> ReadMessage(const Patience& patience);

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Nullopt unless the other end has presented a valid certificate.
  [[nodiscard]] std::optional<PeerCertificate> peer() const;

 private:
  struct FreeSession {
    void operator()(ssl_st* session) const;
  };

  Status Handshake(const TlsContext& tls, int (*step)(ssl_st*), const Patience& patience);
  Status ReadExactly(char* into, size_t size, const Patience& patience);
  template <typename Attempt>
  Result<size_t> Retry(const Attempt& attempt, short events, const Patience& patience);

  Fd socket_;
  std::unique_ptr<ssl_st, FreeSession> session_;
};

}  // namespace muster::net
