// Finding the cluster.
#pragma once

#include <optional>
#include <string>

#include "common/net/address.h"

namespace muster::client {

inline constexpr const char* kSystemSocket = "/run/muster/scheduler.sock";

struct Endpoint {
  // Either a Unix socket, or an address and a token.
  std::string socket;
  net::HostPort address = {};
  std::string token = {};
  // Set for a cluster that `muster up` made.
  std::string local_dir = {};
};

// In order: MUSTER_ADDR with MUSTER_TOKEN, MUSTER_DIR, the current context, this host's scheduler.
Result<Endpoint> FindEndpoint();
Endpoint LocalEndpoint(const std::string& dir);
// Where `muster up` and `muster down` work.
Result<std::string> LocalClusterDir();
// It exists from `muster down` until `muster up`, so that clients can tell that from an outage.
std::string DownMarker(const std::string& dir);
Status SetContext(const std::string& local_dir);

}  // namespace muster::client
