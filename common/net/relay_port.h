// A TLS port that relays one browser's HTTP requests and WebSockets to a job's server. The browser signs in
// with a ticket, and then has a cookie. Use it on the event loop's thread.
#pragma once

#include <functional>
#include <memory>

#include "common/net/address.h"
#include "common/net/event_loop.h"
#include "common/net/tls.h"

namespace muster::net {

// One connection to the server. One Send and one Receive may be under way at a time. The callbacks keep the
// stream alive.
class RelayStream {
 public:
  static constexpr size_t kMaxSendBytes = size_t{128} << 10;
  using Done = std::function<void(const Status&)>;
  using Received = std::function<void(std::string)>;

  virtual ~RelayStream() = default;
  virtual void Connect(uint32_t port, const Done& done) = 0;
  virtual void Send(std::string bytes, const Done& done) = 0;
  // `received` gets no bytes at the end.
  virtual void Receive(const Received& received) = 0;
  // Ends what is under way.
  virtual void Close() = 0;
};

struct RelayTarget {
  // Called for each request of a browser that is signed in. Gives the server's port, or refuses the request.
  std::function<Result<uint32_t>()> admit;
  std::function<std::unique_ptr<RelayStream>()> make_stream;
  // What the browser is shown if the server ends a connection without a byte.
  Error silence;
};

class RelayPort {
 public:
  static Result<std::unique_ptr<RelayPort>> Listen(EventLoop& loop, const TlsContext& tls,
                                                   const HostPort& address, RelayTarget target);
  RelayPort(const RelayPort&) = delete;
  RelayPort& operator=(const RelayPort&) = delete;
  // Connections end at their next request.
  ~RelayPort();

  // A path that signs a browser in, once and within a minute.
  std::string NewTicket();
  // When it last had a request or gave a ticket.
  [[nodiscard]] Millis used_at() const;

 private:
  struct State;
  class BrowserConnection;
  explicit RelayPort(std::shared_ptr<State> state) : state_(std::move(state)) {}
  static void Accept(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace muster::net
