#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"

namespace muster::net {

inline constexpr uint16_t kDefaultPort = 7460;

struct HostPort {
  std::string host;
  uint16_t port = kDefaultPort;

  // "host:port", with brackets around an IPv6 address.
  [[nodiscard]] std::string Text() const;
  [[nodiscard]] std::string Url() const { return "https://" + Text(); }
};

// HOST, HOST:PORT or [IPV6]:PORT, with or without https:// in front.
Result<HostPort> ParseHostPort(std::string_view text);
bool IsIpAddress(const std::string& text);
bool IsLoopback(std::string_view host);
// The address at which other hosts most likely reach this one: that of the default route's interface, or of
// the first that is up. Loopback if there is no other.
std::string OwnAddress();
// The network interface of this host that has the IP address.
Result<std::string> InterfaceOf(const std::string& address);

// What a name resolves to, or nothing if that takes longer than `timeout`.
std::vector<std::string> AddressesOf(const std::string& name, Millis timeout);

}  // namespace muster::net
