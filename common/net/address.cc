#include "common/net/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/udp.hpp>
#include <cstring>
#include <future>
#include <memory>
#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::net {
namespace {

// Empty unless the entry is an IPv6 address that other networks can reach.
std::string RoutableIpv6(const ifaddrs& entry) {
  if (entry.ifa_addr == nullptr || entry.ifa_addr->sa_family != AF_INET6 ||
      (entry.ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
    return "";
  const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  return IN6_IS_ADDR_LINKLOCAL(&address) ? "" : inet_ntop(AF_INET6, &address, text.data(), text.size());
}

// A lookup cannot be interrupted, so one that takes too long is left to end on its thread.
template <typename Value>
Value WithinTime(Millis timeout, std::packaged_task<Value()> look_up) {
  auto result = look_up.get_future();
  std::thread(std::move(look_up)).detach();
  return result.wait_for(timeout) == std::future_status::ready ? result.get() : Value();
}

bool Has(const ifaddrs& entry, const std::string& address) {
  in6_addr wanted6{};
  if (entry.ifa_addr->sa_family == AF_INET6 && inet_pton(AF_INET6, address.c_str(), &wanted6) == 1) {
    return IN6_ARE_ADDR_EQUAL(&wanted6, &reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr);
  }
  in_addr wanted{};
  if (entry.ifa_addr->sa_family != AF_INET || inet_pton(AF_INET, address.c_str(), &wanted) != 1) return false;
  // The loopback interface answers for its whole network.
  const bool is_loopback = (entry.ifa_flags & IFF_LOOPBACK) != 0;
  const in_addr_t mask =
      is_loopback ? reinterpret_cast<const sockaddr_in*>(entry.ifa_netmask)->sin_addr.s_addr : ~in_addr_t{0};
  return ((reinterpret_cast<const sockaddr_in*>(entry.ifa_addr)->sin_addr.s_addr ^ wanted.s_addr) & mask) ==
         0;
}

}  // namespace

std::string HostPort::Text() const {
  return host.find(':') == std::string::npos ? Format("{}:{}", host, port) : Format("[{}]:{}", host, port);
}

Result<HostPort> ParseHostPort(std::string_view text) {
  const Error invalid = Invalid(Quoted(text) + " is not an address", "write HOST:PORT or https://HOST:PORT");
  std::string_view rest = Trim(text);
  if (Lower(rest).starts_with("https://")) rest.remove_prefix(8);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const bool bracketed = rest.starts_with('[');
  const size_t end = rest.find(bracketed ? ']' : ':');
  if (bracketed && end == std::string_view::npos) return invalid;
  HostPort address{std::string(bracketed ? rest.substr(1, end - 1) : rest.substr(0, end))};
  if (address.host.empty() || address.host.find_first_of("/@[] \t\n\v\f\r") != std::string::npos)
    return invalid;
  rest = end == std::string_view::npos ? "" : rest.substr(bracketed ? end + 1 : end);
  if (rest.empty()) return address;
  const auto port = ParseDigits(rest.substr(1));
  if (rest[0] != ':' || !port || *port > UINT16_MAX) return invalid;
  address.port = static_cast<uint16_t>(*port);
  return address;
}

Result<std::vector<HostPort>> ParseAddresses(std::string_view text) {
  std::vector<HostPort> addresses;
  for (const std::string_view each : Split(text, ',')) {
    if (addresses.size() == kMaxSchedulers)
      return Invalid(Format("a list has at most {} schedulers", kMaxSchedulers));
    MUSTER_ASSIGN(addresses.emplace_back(), ParseHostPort(Trim(each)));
  }
  return addresses;
}

std::string JoinAddresses(const std::vector<HostPort>& addresses) {
  std::vector<std::string> texts(addresses.size());
  std::ranges::transform(addresses, texts.begin(), &HostPort::Text);
  return Join(texts, ",");
}

bool IsIpAddress(const std::string& text) {
  in6_addr parsed{};
  return text.find('\0') == std::string::npos &&
         (inet_pton(AF_INET, text.c_str(), &parsed) == 1 || inet_pton(AF_INET6, text.c_str(), &parsed) == 1);
}

bool IsLoopback(std::string_view host) {
  return host.starts_with("127.") || host == "::1" || host == "localhost";
}

std::string OwnAddress() {
  const auto routes = ReadFile("/proc/net/route", size_t{16} << 20);
  std::string best = "127.0.0.1";
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return best;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::string by_ipv6;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (by_ipv6.empty()) by_ipv6 = RoutableIpv6(*entry);
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) {
      continue;
    }
    std::array<char, INET_ADDRSTRLEN> text{};
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr, text.data(),
              text.size());
    if (routes.ok() && routes->find(Format("\n{}\t00000000\t", entry->ifa_name)) != std::string::npos)
      return text.data();
    if (IsLoopback(best)) best = text.data();
  }
  return IsLoopback(best) && !by_ipv6.empty() ? by_ipv6 : best;
}

Result<std::string> AddressToward(const std::string& other) {
  boost::system::error_code error;
  const auto address = boost::asio::ip::make_address(other, error);
  boost::asio::io_context context;
  boost::asio::ip::udp::socket socket(context);
  // This sends nothing.
  if (!error) std::ignore = socket.connect({address, kDefaultPort}, error);
  const auto own = error ? boost::asio::ip::udp::endpoint() : socket.local_endpoint(error);
  if (error) return Invalid(Format("this host cannot reach {}: {}", Quoted(other), error.message()));
  return own.address().to_string();
}

Result<std::string> InterfaceOf(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return SystemError("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && Has(*entry, address)) return std::string(entry->ifa_name);
  }
  return Invalid("no network interface of this host has the address " + address, "`ip address` lists them");
}

std::vector<std::string> InterfacesWithAddress() {
  std::vector<std::string> names;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return names;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    const bool counts =
        family == AF_INET ||
        (family == AF_INET6 &&
         !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr));
    if (counts && (entry->ifa_flags & IFF_RUNNING) != 0) names.emplace_back(entry->ifa_name);
  }
  freeifaddrs(first);
  return names;
}

std::vector<std::string> AddressesOf(const std::string& name, Millis timeout) {
  std::packaged_task<std::vector<std::string>()> look_up([name] {
    std::vector<std::string> addresses;
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return addresses;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      std::array<char, NI_MAXHOST> text{};
      if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0)
        addresses.emplace_back(text.data());
    }
    freeaddrinfo(first);
    return addresses;
  });
  return WithinTime(timeout, std::move(look_up));
}

std::string FullNameOf(const std::string& name, Millis timeout) {
  return WithinTime(timeout, std::packaged_task<std::string()>([name] {
                      const addrinfo hints{.ai_flags = AI_CANONNAME, .ai_socktype = SOCK_STREAM};
                      addrinfo* first = nullptr;
                      if (getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return std::string();
                      std::string full = first->ai_canonname != nullptr ? first->ai_canonname : "";
                      freeaddrinfo(first);
                      return full;
                    }));
}

}  // namespace muster::net
