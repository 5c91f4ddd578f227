// What the cluster's key vouches for: the scheduler, nodes and jobs.
#pragma once

#include <map>

#include "common/net/http_server.h"
#include "proto/api.pb.h"
#include "scheduler/engine/engine.h"

namespace muster::server {

// Reads the cluster's certificate authority. For a new store it first founds the cluster.
Result<net::Credential> LoadAuthority(store::Store& store);
Result<net::TlsContext> MakeServerTls(const net::Credential& authority, const net::HostPort& listen);

class Authority {
 public:
  Authority(Engine& engine, net::Credential credential, Millis node_lifetime);

  // The node's name.
  [[nodiscard]] Result<std::string> IdentifyNode(const net::Peer& peer) const;
  // It stages a record: reply after the commit.
  Result<pb::JoinNodeResponse> JoinNode(const pb::JoinNodeRequest& request);

  [[nodiscard]] const std::string& certificate() const { return credential_.certificate; }
  [[nodiscard]] std::string MakeToken() const { return net::MakeToken(fingerprint_); }
  // Derived, so that it need not be stored.
  [[nodiscard]] std::string JobToken(uint64_t job, const std::string& attempt_uid) const;

 private:
  Status Claim(const std::string& node, const std::string& key_fingerprint);

  Engine& engine_;
  net::Credential credential_;
  std::string fingerprint_;
  Millis node_lifetime_;
  // Names claimed in this batch, which the store does not have yet, and their keys.
  std::map<std::string, std::string> claims_;
};

}  // namespace muster::server
