// Finding the cluster.
#pragma once

#include <optional>
#include <string>

#include "common/net/address.h"

namespace muster::client {

inline constexpr const char* kSystemSocket = "/run/muster/scheduler.sock";
inline constexpr const char* kAgentSocket = "/run/muster/agent.sock";

struct Endpoint {
  // Either a Unix socket, or an address and a token.
  std::string socket;
  net::HostPort address = {};
  std::string token = {};
  // Set for a cluster that `muster up` made.
  std::string local_dir = {};
  // The token is a user's own, so this host need not be one of the cluster's.
  bool is_outside = false;
};

// In order: MUSTER_ADDR with MUSTER_TOKEN, MUSTER_DIR, the job that this runs in, the current context, this
// host's scheduler or agent.
Result<Endpoint> FindEndpoint();
Endpoint LocalEndpoint(const std::string& dir);
Result<Endpoint> RemoteEndpoint(const std::string& address, const std::string& token);
std::optional<Endpoint> HostEndpoint();
// Where `muster up` and `muster down` work.
Result<std::string> LocalClusterDir();
// It exists from `muster down` until `muster up`, so that clients can tell that from an outage.
std::string DownMarker(const std::string& dir);

}  // namespace muster::client
