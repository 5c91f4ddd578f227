#include "nodeagent/supervisor/relay.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace muster::supervisor {
namespace {

Result<Fd> Connect(const std::string& host, uint16_t port) {
  sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  const bool is_four = inet_pton(AF_INET, host.c_str(), &four.sin_addr) == 1;
  if (!is_four && inet_pton(AF_INET6, host.c_str(), &six.sin6_addr) != 1)
    return Invalid(Quoted(host) + " is no address");
  Fd fd(socket(is_four ? AF_INET : AF_INET6, SOCK_STREAM, 0));
  const auto* address =
      is_four ? reinterpret_cast<const sockaddr*>(&four) : reinterpret_cast<const sockaddr*>(&six);
  if (connect(fd.get(), address, is_four ? sizeof(four) : sizeof(six)) != 0)
    return SystemError("cannot connect");
  return fd;
}

void Copy(int from, int to) {
  std::array<char, size_t{64} << 10> buffer;
  for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
    if (!WriteAll(to, {buffer.data(), static_cast<size_t>(size)}).ok()) return;
  }
}

}  // namespace

std::vector<std::string> RelayCommand(uint32_t port) {
  return {"/proc/self/exe", std::string(kRelayFlag), std::to_string(port)};
}

Status Relay(const std::string& port) {
  const std::string hosts = GetEnv("MUSTER_HOSTS");
  const auto addresses = Split(hosts, ',');
  const std::string own(addresses[ParseDigits(GetEnv("MUSTER_NODE_RANK")).value_or(0) % addresses.size()]);
  Result<Fd> connection = Error{};
  for (const std::string& host : {own, std::string("127.0.0.1"), std::string("::1")}) {
    if (!connection.ok()) connection = Connect(host, static_cast<uint16_t>(ParseDigits(port).value_or(0)));
  }
  if (!connection.ok())
    return Error{ErrorCode::kUnavailable, "nothing listens on port " + port + " of " + GetEnv("MUSTER_NODE")};
  const pid_t inbound = fork();
  if (inbound < 0) return SystemError("cannot fork");
  if (inbound == 0) {
    close(STDOUT_FILENO);
    Copy(STDIN_FILENO, connection->get());
    shutdown(connection->get(), SHUT_WR);
    _exit(0);
  }
  Copy(connection->get(), STDOUT_FILENO);
  kill(inbound, SIGKILL);
  waitpid(inbound, nullptr, 0);
  return {};
}

}  // namespace muster::supervisor
