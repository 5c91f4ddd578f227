// Parses network addresses, and finds this host's own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/base/units.h"

namespace muster::net {

inline constexpr uint16_t kDefaultPort = 7460;
inline constexpr size_t kMaxSchedulers = 8;

struct HostPort {
  std::string host;
  uint16_t port = kDefaultPort;

  // "host:port", with brackets around an IPv6 address.
  [[nodiscard]] std::string Text() const;
  [[nodiscard]] std::string Url() const { return "https://" + Text(); }
  bool operator==(const HostPort&) const = default;
};

// Parses HOST, HOST:PORT or [IPV6]:PORT, with or without https:// in front.
Result<HostPort> ParseHostPort(std::string_view text);
// Parses from one to kMaxSchedulers of those, with commas between them. JoinAddresses writes such a list.
Result<std::vector<HostPort>> ParseAddresses(std::string_view text);
std::string JoinAddresses(const std::vector<HostPort>& addresses);
bool IsIpAddress(const std::string& text);
// Goes by the text alone: "127.*", "::1" or "localhost".
bool IsLoopback(std::string_view host);
// The address at which other hosts most likely reach this host: the IPv4 address of the default route's
// interface or of the first running one, else an IPv6 address, else 127.0.0.1.
std::string OwnAddress();
// The address from which this host would reach the IP address `other`.
Result<std::string> AddressToward(const std::string& other);
// The name of this host's network interface that has the IP address `address`.
Result<std::string> InterfaceOf(const std::string& address);
// The names of the interfaces that are up and have an IP address, other than one that is only for their link.
std::vector<std::string> InterfacesWithAddress();

// The IP addresses of the host `name`. Blocks. Empty if the lookup fails or takes longer than `timeout`.
std::vector<std::string> AddressesOf(const std::string& name, Millis timeout);
// The fully qualified name of the host `name`. Blocks, and is empty in the same cases.
std::string FullNameOf(const std::string& name, Millis timeout);

}  // namespace muster::net
