// A node's membership of one cluster, kept in its state directory.
#pragma once

#include "common/net/tls.h"
#include "nodeagent/config/config.h"

namespace muster::agent {

struct Identity {
  std::string name;
  std::string cluster_id;
  // The newest that it has heard of.
  uint64_t epoch = 0;
  std::string authority;
  net::Credential credential;
};

// Without an identity it trades the join token for one, and waits for the scheduler if it has to.
Result<Identity> LoadOrJoin(const Config& config);
// It tries once. A member needs no token.
Result<Identity> JoinNow(const Config& config, const std::string& token);
// Without the key, and empty if the node has not joined.
Result<Identity> LoadIdentity(const std::string& state_dir);
Status DeleteIdentity(const std::string& state_dir);
// A new certificate: for the present one or, if that has expired, for a join token. It blocks.
Result<std::string> RenewCertificate(const Config& config, const Identity& identity);
Millis TimeToRenewal(const Identity& identity);
Status Save(const Identity& identity, const std::string& state_dir);
Result<net::TlsContext> MakeTls(const Identity& identity);

}  // namespace muster::agent
