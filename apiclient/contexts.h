// Contexts: the named clusters that a user can talk to, stored in ~/.config/muster/context.yaml.
#pragma once

#include <map>

#include "apiclient/endpoint.h"

namespace muster::client {

// The name of the context for the cluster that `muster up` last started.
inline constexpr const char* kLocalContext = "local";
// The name of the context for this host's own scheduler or agent. Its endpoint is detected, never stored.
inline constexpr const char* kHostContext = "host";

struct Contexts {
  // The name of the context in use. `all` may lack it.
  std::string current;
  std::map<std::string, Endpoint> all;
};

// The value of the environment variable `variable` if that is an absolute path, else ~/`below_home`.
std::string XdgDir(const char* variable, const std::string& below_home);
Result<Contexts> LoadContexts();
Status SaveContexts(const Contexts& contexts);
// Adds or replaces the context `name`, makes it the current context, and saves the file.
Status SetContext(const std::string& name, const Endpoint& endpoint);

}  // namespace muster::client
