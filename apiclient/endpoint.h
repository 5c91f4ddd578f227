// Finds the scheduler that a client should talk to.
#pragma once

#include <optional>
#include <string>

#include "common/net/address.h"
#include "common/net/tls.h"

namespace muster::client {

inline constexpr const char* kSystemSocket = "/run/muster/scheduler.sock";
inline constexpr const char* kAgentSocket = "/run/muster/agent.sock";

struct Endpoint {
  // Either `socket`, the path of a Unix socket, is set, or `addresses` and `token` are.
  std::string socket;
  std::vector<net::HostPort> addresses = {};
  std::string token = {};
  // For a cluster that `muster up` made, its directory. Otherwise empty.
  std::string local_dir = {};
  // True if `token` is a user's and not a job's. This host may then be outside the cluster.
  bool is_outside = false;
  // On a node: a file whose first line, if it exists, replaces `addresses`. See SchedulerFile.
  std::string address_file = {};
  // For an agent, in place of `token`. Its calls move blobs, and yield to other traffic.
  std::optional<net::TlsContext> node_tls = {};
};

// Tries, in order: MUSTER_ADDR with MUSTER_TOKEN, MUSTER_DIR, the job that this process runs in, the current
// context, a local cluster that has a socket, and this host's scheduler or agent. Does not connect.
Result<Endpoint> FindEndpoint();
// The endpoint of the `muster up` cluster in `dir`.
Endpoint LocalEndpoint(const std::string& dir);
// The socket of its scheduler with this number, from 0; and those of all that it has.
std::string LocalSocket(const std::string& dir, uint32_t scheduler);
std::vector<std::string> LocalSockets(const std::string& dir);
// `address` may be a list, with commas. Fails if it or `token` is malformed.
Result<Endpoint> RemoteEndpoint(const std::string& address, const std::string& token);
// kSystemSocket or else kAgentSocket, if either exists.
std::optional<Endpoint> HostEndpoint();
// The directory in which `muster up` and `muster down` work.
Result<std::string> LocalClusterDir();
// The path of a file in `dir` that exists from `muster down` until the next `muster up`. It lets clients tell
// a deliberate stop from an outage.
std::string DownMarker(const std::string& dir);

}  // namespace muster::client
