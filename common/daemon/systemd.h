// A daemon's notifications to systemd (sd_notify). They do nothing unless NOTIFY_SOCKET is set.
#pragma once

#include <string_view>

#include "common/net/event_loop.h"

namespace muster::systemd {

// Tells systemd that the unit has started, so that units ordered after it may start.
void ReportReady();
// Sets the status line that `systemctl status` shows.
void ReportStatus(std::string_view text);

// The start of an agent's status line while the agent is connected. `muster node join` waits for this text.
inline constexpr std::string_view kConnected = "connected to the scheduler";

// Pings systemd's watchdog from the event loop, so that systemd restarts a daemon whose loop hangs.
class Watchdog {
 public:
  explicit Watchdog(net::EventLoop& loop);

 private:
  void Feed();

  net::Timer timer_;
  Millis interval_{};
};

}  // namespace muster::systemd
