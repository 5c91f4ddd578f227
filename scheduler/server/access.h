// Who is who: the cluster's authority, tokens and nodes' certificates.
#pragma once

#include <map>

#include "common/net/http_server.h"
#include "proto/api.pb.h"
#include "scheduler/server/engine.h"

namespace muster::server {

struct Caller {
  std::string user;
  // It showed a join token.
  bool may_only_join = false;
};

// Gives a new store its cluster id and its authority.
Result<net::Credential> FoundCluster(store::Store& store);
Result<net::TlsContext> MakeServerTls(const net::Credential& authority, const net::HostPort& listen);

// The scheduler serves one user: the one who runs it.
class Access {
 public:
  Access(Engine& engine, net::Credential authority);

  [[nodiscard]] Result<Caller> IdentifyUser(const net::Peer& peer, const std::string& authorization) const;
  // The node's name.
  [[nodiscard]] Result<std::string> IdentifyNode(const net::Peer& peer) const;

  // These two stage records: reply after the commit.
  Result<pb::Token> CreateToken(const Caller& caller, const pb::CreateTokenRequest& request);
  Result<pb::JoinNodeResponse> JoinNode(const pb::JoinNodeRequest& request);

 private:
  Status Claim(const std::string& node, const std::string& key_fingerprint);

  Engine& engine_;
  net::Credential authority_;
  uid_t owner_uid_;
  std::string owner_;
  // Names claimed in this batch, which the store does not have yet, and their keys.
  std::map<std::string, std::string> claims_;
};

}  // namespace muster::server
