// A two-way stream of binary messages, carried by a WebSocket over TLS.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/net/address.h"
#include "common/net/event_loop.h"
#include "common/net/tls.h"

namespace muster::net {

// One end of such a stream. Use it on the event loop's thread, where its callbacks run too.
class Channel {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{16} << 20;
  // If more than this many bytes wait to be sent, the channel disconnects and calls on_close.
  static constexpr size_t kMaxQueuedBytes = size_t{256} << 20;

  struct Listener {
    // Called once, when the handshake is done and before any on_message.
    Task on_open = {};
    std::function<void(std::string_view)> on_message;
    // Called at most once, when the connection fails or the peer closes it, even if the channel never opened.
    // Never called from within a call to the channel.
    std::function<void(const Error&)> on_close;
    // Called whenever the queue of outgoing messages becomes empty.
    Task on_drained = {};
  };

  virtual ~Channel() = default;

  // Starts the handshake. From then on the channel keeps itself alive until it closes.
  virtual void Open(Listener listener) = 0;
  // Queues `message`. Messages go out in order, once the channel is open.
  virtual void Send(std::string message) = 0;
  [[nodiscard]] virtual size_t queued_bytes() const = 0;
  // Closes the connection and drops unsent messages. No callback follows, not even on_close.
  virtual void Close() = 0;
  // Whether the TCP connection is established. The TLS and WebSocket handshakes may still be going on.
  [[nodiscard]] virtual bool is_connected() const = 0;
  // This end's IP address. Valid once the channel is open.
  [[nodiscard]] virtual std::string LocalAddress() const = 0;
};

// Returns a channel that connects to the URL path `target` on `server` when Open is called. Connecting has no
// timeout; the caller must set its own.
std::shared_ptr<Channel> Dial(EventLoop& loop, const TlsContext& tls, const HostPort& server,
                              std::string target);

}  // namespace muster::net
