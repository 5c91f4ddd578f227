// What a daemon tells systemd. Under another parent, all of this does nothing.
#pragma once

#include <string_view>

#include "common/net/event_loop.h"

namespace muster::systemd {

// The unit has started. Whatever is ordered after it may start.
void ReportReady();
// For `systemctl status`.
void ReportStatus(std::string_view text);

// How an agent's status starts while the scheduler accepts it. `muster node join` waits for that.
inline constexpr std::string_view kConnected = "connected to the scheduler";

// Tells systemd that the loop still turns, so that a daemon that hangs is restarted.
class Watchdog {
 public:
  explicit Watchdog(net::EventLoop& loop);

 private:
  void Feed();

  net::Timer timer_;
  Millis interval_{};
};

}  // namespace muster::systemd
