// A WebSocket channel to the scheduler that reconnects, with back-off, whenever it breaks. Use it on the
// event loop's thread.
#pragma once

#include "common/net/channel.h"

namespace muster::agent {

class Link {
 public:
  struct Route {
    // Replaced, on the loop's thread, when the certificate is renewed.
    std::shared_ptr<net::TlsContext> tls;
    // Replaced, on the loop's thread, when another scheduler is to be tried.
    std::shared_ptr<net::HostPort> scheduler;
  };

  // `on_close` is called for each connection that breaks or fails to open.
  Link(net::EventLoop& loop, Route route, std::string target, net::Channel::Listener listener)
      : loop_(loop),
        route_(std::move(route)),
        target_(std::move(target)),
        listener_(std::move(listener)),
        timer_(loop) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() {
    if (channel_) channel_->Close();
  }

  // Connects now, and closes any current connection.
  void Dial();
  // Like Dial, but takes the open connection of `other`, which then has none until its next Dial.
  void TakeConnectionOf(Link& other);
  void DialAfter(Millis delay);
  // Connects now if the delay of DialAfter is still running. Otherwise does nothing.
  void Hurry();
  // Stops reconnecting until the next Dial or DialAfter. An open connection stays open.
  void Hold();
  // Closes the connection, reports `why` to `on_close`, and reconnects after the back-off.
  void Break(const Error& why);
  // A watchdog: breaks the connection unless ResetWatchdog is called again within `timeout`.
  void ResetWatchdog(Millis timeout);
  // Call this when the scheduler has accepted the connection, so that the next retry comes quickly.
  void ResetBackOff() { back_off_ = kFirstBackOff; }

  // Drops the message if the connection is not open.
  void Send(std::string message);
  [[nodiscard]] bool has_dialled() const { return channel_ != nullptr; }
  [[nodiscard]] const net::HostPort& scheduler() const { return *route_.scheduler; }
  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] std::string LocalAddress() const { return channel_->LocalAddress(); }

 private:
  static constexpr Millis kFirstBackOff{50};

  void OnOpen();

  net::EventLoop& loop_;
  Route route_;
  std::string target_;
  net::Channel::Listener listener_;
  // For the next dial, or the connection's deadline.
  net::Timer timer_;
  std::shared_ptr<net::Channel> channel_;
  // The link that gets the callbacks of `channel_`.
  std::shared_ptr<Link*> owner_;
  Millis back_off_ = kFirstBackOff;
  bool open_ = false;
  bool held_ = false;
  bool delayed_ = false;
};

}  // namespace muster::agent
