// What OpenSSH's configuration says about one host. libssh reads that configuration only in part, so
// OpenSSH's own programs are asked.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/admin_output.pb.h"

namespace muster::ssh {

struct Target {
  std::string host;
  std::string user;
  std::string port;
  std::vector<std::string> identities;
  // For ProxyCommand and ProxyJump. Empty: the connection is direct.
  std::string proxy_command;
  // The host's name in known_hosts, and the file to which a new key is added.
  std::string key_name;
  std::string own_known_hosts;
  // The host's known and revoked keys, each as "TYPE BASE64".
  std::vector<std::string> known_keys;
  std::vector<std::string> revoked_keys;
};

// Fails with kNotFound if OpenSSH's client is not installed.
Result<Target> ResolveTarget(const pb::SshOrder& order);
// The first IP address of `host`. Empty if it has none.
std::string AddressOf(const std::string& host);

}  // namespace muster::ssh
