#include "common/daemon/systemd.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/text.h"
#include "common/os/process.h"

namespace muster::systemd {
namespace {

// The protocol of sd_notify(3). Debian has no archive of libsystemd.
void Notify(const std::string& message) {
  const std::string path = GetEnv("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof(address.sun_path)) return;
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  const Fd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(fd.get(), message.data(), message.size(), MSG_NOSIGNAL, reinterpret_cast<const sockaddr*>(&address),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace

void ReportReady() { Notify("READY=1"); }

void ReportStatus(std::string_view text) { Notify("STATUS=" + Shorten(Printable(text), 900)); }

Watchdog::Watchdog(net::EventLoop& loop)
    : timer_(loop), interval_(ParseDigits(GetEnv("WATCHDOG_USEC")).value_or(0) / 4000) {
  if (interval_ > Millis(0)) Feed();
}

void Watchdog::Feed() {
  Notify("WATCHDOG=1");
  timer_.Start(interval_, [this] { Feed(); });
}

}  // namespace muster::systemd
