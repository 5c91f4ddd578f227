#include "nodeagent/supervisor/relay.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>

#include "common/base/text.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace muster::supervisor {
namespace {

Result<Fd> Connect(const std::string& host, const std::string& port) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &wanted, &found) != 0)
    return Invalid("there is no host " + Quoted(host));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    Fd fd(socket(found->ai_family, SOCK_STREAM, 0));
    const int on = 1;
    setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (connect(fd.get(), found->ai_addr, found->ai_addrlen) == 0) return fd;
  }
  return SystemError("cannot connect to port " + port + " of " + Quoted(host));
}

// A server may listen on the node's address alone, or on a loopback address.
Result<Fd> ConnectToOwnNode(const std::string& port) {
  const std::string hosts = GetEnv("MUSTER_HOSTS");
  const auto addresses = Split(hosts, ',');
  const std::string own(addresses[ParseDigits(GetEnv("MUSTER_NODE_RANK")).value_or(0) % addresses.size()]);
  for (const std::string& host : {own, std::string("127.0.0.1"), std::string("::1")}) {
    if (auto connection = Connect(host, port); connection.ok()) return connection;
  }
  return Error{ErrorCode::kUnavailable, "nothing listens on port " + port + " of " + GetEnv("MUSTER_NODE")};
}

void Copy(int from, int to) {
  std::array<char, size_t{64} << 10> buffer;
  for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
    if (!WriteAll(to, {buffer.data(), static_cast<size_t>(size)}).ok()) return;
  }
}

}  // namespace

std::vector<std::string> RelayCommand(const pb::StepCommand& command) {
  return {"/proc/self/exe", std::string(kRelayFlag),
          command.has_remote() ? command.remote().host() : "localhost",
          std::to_string(command.has_remote() ? command.remote().port() : command.port())};
}

Status Relay(const std::string& host, const std::string& port) {
  const Result<Fd> connection = host == "localhost" ? ConnectToOwnNode(port) : Connect(host, port);
  MUSTER_TRY(connection);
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
