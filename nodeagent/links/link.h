// A channel to the scheduler that dials again whenever it breaks.
#pragma once

#include "common/net/channel.h"

namespace muster::agent {

class Link {
 public:
  struct Route {
    // Replaced, on the loop's thread, when the certificate is renewed.
    std::shared_ptr<net::TlsContext> tls;
    net::HostPort scheduler;
  };

  // `on_close` is called for each connection that breaks or fails to open.
  Link(net::EventLoop& loop, Route route, std::string target, net::Channel::Listener listener)
      : loop_(loop),
        route_(std::move(route)),
        target_(std::move(target)),
        listener_(std::move(listener)),
        timer_(loop) {}

  // At once, in place of any connection that it has.
  void Dial();
  void DialAfter(Millis delay);
  // Cuts that delay short.
  void Hurry();
  // It keeps a connection that is open, but seeks no other until it is told to dial.
  void Hold();
  // Gives up the connection and dials again later.
  void Break(const Error& why);
  // Breaks the connection unless this is called again within `timeout`.
  void ExpectWord(Millis timeout);
  // The scheduler has accepted this connection, so the next failure is a first one.
  void ResetBackOff() { back_off_ = kFirstBackOff; }

  // Dropped unless it is open.
  void Send(std::string message);
  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] std::string LocalAddress() const { return channel_->LocalAddress(); }

 private:
  static constexpr Millis kFirstBackOff{50};

  net::EventLoop& loop_;
  Route route_;
  std::string target_;
  net::Channel::Listener listener_;
  // For the next dial, or the connection's deadline.
  net::Timer timer_;
  std::shared_ptr<net::Channel> channel_;
  Millis back_off_ = kFirstBackOff;
  bool open_ = false;
  bool held_ = false;
  bool delayed_ = false;
};

}  // namespace muster::agent
