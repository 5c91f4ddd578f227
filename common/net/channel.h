// Binary messages over a WebSocket over TLS.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/net/address.h"
#include "common/net/event_loop.h"
#include "common/net/tls.h"

namespace muster::net {

class Channel {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{16} << 20;
  // A peer that leaves more than this unread is cut off.
  static constexpr size_t kMaxQueuedBytes = size_t{256} << 20;

  struct Listener {
    // Once, before any message.
    Task on_open = {};
    std::function<void(std::string_view)> on_message;
    // At most once, also if it never opened, and never from within a call to the channel.
    std::function<void(const Error&)> on_close;
    // Whenever all that was sent has left.
    Task on_drained = {};
  };

  virtual ~Channel() = default;

  // Starts the channel. It then lives until it closes.
  virtual void Open(Listener listener) = 0;
  // In order, once the channel is open.
  virtual void Send(std::string message) = 0;
  [[nodiscard]] virtual size_t queued_bytes() const = 0;
  // Drops what is unsent. No callback follows.
  virtual void Close() = 0;
  // The peer's host has taken the connection, though the peer may not have answered yet.
  [[nodiscard]] virtual bool is_connected() const = 0;
  // This end's IP address, once it is open.
  [[nodiscard]] virtual std::string LocalAddress() const = 0;
};

// A channel that connects when it is opened. It has no deadline of its own.
std::shared_ptr<Channel> Dial(EventLoop& loop, const TlsContext& tls, const HostPort& server,
                              std::string target);

}  // namespace muster::net
