// Obtains, stores and renews a node's identity: its name, key and certificate in one cluster. The identity is
// kept in the state directory. Calls that talk to the scheduler block.
#pragma once

#include "common/net/tls.h"
#include "nodeagent/config/config.h"

namespace muster::agent {

struct Identity {
  std::string name;
  std::string cluster_id;
  // The newest scheduler epoch that the node has heard of.
  uint64_t epoch = 0;
  // The certificate of the cluster's authority, in PEM.
  std::string authority;
  net::Credential credential;
};

// Loads the identity. If the node has none, joins with the token in `config.token_file`, and retries for as
// long as the scheduler is unavailable.
Result<Identity> LoadOrJoin(const Config& config);
// Joins with `token`, without retrying. `token` may be empty if the node has joined already. Fails with
// kConflict if the node belongs to another cluster.
Result<Identity> JoinNow(const Config& config, const std::string& token);
// Loads the identity without its private key. All fields are empty if the node has not joined.
Result<Identity> LoadIdentity(const std::string& state_dir);
Status DeleteIdentity(const std::string& state_dir);
// Asks the scheduler for a new certificate, and returns it. Authenticates with the current certificate or, if
// that has expired, with the join token.
Result<std::string> RenewCertificate(const Config& config, const Identity& identity);
// How long to wait before the next call of RenewCertificate.
Millis TimeToRenewal(const Identity& identity);
Status Save(const Identity& identity, const std::string& state_dir);
Result<net::TlsContext> MakeTls(const Identity& identity);

}  // namespace muster::agent
