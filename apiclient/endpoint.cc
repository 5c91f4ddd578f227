#include "apiclient/endpoint.h"

#include "apiclient/contexts.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/pki.h"
#include "common/os/process.h"
#include "filetree/saves/job_dirs.h"

namespace muster::client {
namespace {

Result<Endpoint> FromVariables(const std::string& address) {
  if (address.starts_with('/')) return Endpoint{address};
  if (const auto valid = net::ParseAddresses(address); !valid.ok()) return valid.error().At("MUSTER_ADDR");
  const std::string token(Trim(GetEnv("MUSTER_TOKEN")));
  if (token.empty()) {
    return Invalid("MUSTER_ADDR is set, but MUSTER_TOKEN is not",
                   "get one on the scheduler's host, with `muster admin token create`");
  }
  auto endpoint = RemoteEndpoint(address, token);
  return endpoint.ok() ? endpoint : endpoint.error().At("MUSTER_TOKEN");
}

}  // namespace

Result<Endpoint> FindEndpoint() {
  if (const std::string address = GetEnv("MUSTER_ADDR"); !address.empty()) return FromVariables(address);
  MUSTER_ASSIGN(const std::string dir, LocalClusterDir());
  const Endpoint local = LocalEndpoint(dir);
  const std::string job_token = GetEnv("MUSTER_JOB_TOKEN");
  // A job may have inherited it on a host that does not have that directory.
  if (!GetEnv("MUSTER_DIR").empty() && (job_token.empty() || Exists(local.socket))) return local;
  if (!job_token.empty()) {
    MUSTER_ASSIGN(Endpoint endpoint, RemoteEndpoint(GetEnv("MUSTER_JOB_SCHEDULER"), job_token));
    endpoint.is_outside = false;
    if (const std::string replica = GetEnv("MUSTER_REPLICA_DIR"); !replica.empty())
      endpoint.address_file = SchedulerFile(replica);
    return endpoint;
  }
  MUSTER_ASSIGN(const Contexts contexts, LoadContexts());
  if (const auto current = contexts.all.find(contexts.current); current != contexts.all.end()) {
    // After `muster down`, the host's own cluster is the likelier meaning.
    if (current->second.local_dir.empty() || Exists(current->second.socket)) return current->second;
  }
  return Exists(local.socket) ? local : HostEndpoint().value_or(local);
}

Endpoint LocalEndpoint(const std::string& dir) { return {.socket = LocalSocket(dir, 0), .local_dir = dir}; }

std::string LocalSocket(const std::string& dir, uint32_t scheduler) {
  return scheduler == 0 ? dir + "/scheduler.sock" : Format("{}/scheduler-{}.sock", dir, scheduler);
}

std::vector<std::string> LocalSockets(const std::string& dir) {
  std::vector<std::string> sockets = {LocalSocket(dir, 0)};
  while (Exists(LocalSocket(dir, sockets.size()))) sockets.push_back(LocalSocket(dir, sockets.size()));
  return sockets;
}

Result<Endpoint> RemoteEndpoint(const std::string& address, const std::string& token) {
  MUSTER_ASSIGN(const std::vector<net::HostPort> schedulers, net::ParseAddresses(address));
  MUSTER_TRY(net::AuthorityOfToken(token));
  return Endpoint{.addresses = schedulers, .token = token, .is_outside = true};
}

std::optional<Endpoint> HostEndpoint() {
  for (const char* socket : {kSystemSocket, kAgentSocket}) {
    if (Exists(socket)) return Endpoint{socket};
  }
  return std::nullopt;
}

Result<std::string> LocalClusterDir() {
  if (const std::string dir = GetEnv("MUSTER_DIR"); !dir.empty()) {
    MUSTER_ASSIGN(const std::string here, dir.starts_with('/') ? dir : CurrentDir());
    return Resolve(here, dir);
  }
  MUSTER_ASSIGN(const Contexts contexts, LoadContexts());
  const auto local = contexts.all.find(kLocalContext);
  if (local != contexts.all.end() && IsDirectory(local->second.local_dir)) return local->second.local_dir;
  return XdgDir("XDG_STATE_HOME", ".local/state") + "/muster/local";
}

std::string DownMarker(const std::string& dir) { return dir + "/down"; }

}  // namespace muster::client
