// The cluster's certificate authority: certificates for the scheduler and the nodes, and tokens for jobs.
#pragma once

#include <map>

#include "common/net/http_server.h"
#include "proto/api.pb.h"
#include "proto/peers.pb.h"
#include "scheduler/engine/engine.h"

namespace muster::scheduler {

// Reads the cluster's certificate authority. For a new store it first founds the cluster.
Result<net::Credential> LoadAuthority(store::Store& store);

class Authority {
 public:
  Authority(Engine& engine, net::Credential credential, Millis node_lifetime);

  // The name of the node whose certificate `peer` presents. Fails if there is no certificate, or the node has
  // been removed from the cluster.
  [[nodiscard]] Result<std::string> IdentifyNode(const net::Peer& peer) const;
  // Issues a node's certificate. kConflict if another key has that node name. This may stage a record, so
  // reply only after the commit.
  Result<pb::JoinNodeResponse> JoinNode(const pb::JoinNodeRequest& request);

  [[nodiscard]] const std::string& certificate() const { return credential_.certificate; }
  [[nodiscard]] std::string MakeToken() const { return net::MakeToken(fingerprint_); }
  // The token of one attempt of a job. It is derived from the cluster's key, so it need not be stored.
  [[nodiscard]] std::string JobToken(uint64_t job, const std::string& attempt_uid) const;
  [[nodiscard]] pb::Ticket Sign(const pb::Grant& grant) const;
  // Fails unless the ticket is from Sign, and has not expired.
  [[nodiscard]] Result<pb::Grant> Verify(const pb::Ticket& ticket, Millis uptime) const;
  // Unseal returns the record that Seal was given, and nullopt for anything else.
  [[nodiscard]] pb::SealedJob Seal(const pb::RecallRecord& record) const;
  [[nodiscard]] std::optional<pb::RecallRecord> Unseal(const pb::SealedJob& job) const;

 private:
  Status Claim(const std::string& node, const std::string& key_fingerprint);

  Engine& engine_;
  net::Credential credential_;
  std::string fingerprint_;
  std::string seal_key_;
  Millis node_lifetime_;
  // From node name to key fingerprint, for the nodes that joined in the open batch and are not in the store
  // yet.
  std::map<std::string, std::string> claims_;
};

}  // namespace muster::scheduler
