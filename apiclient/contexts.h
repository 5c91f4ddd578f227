// The clusters that a user knows, in ~/.config/muster/context.yaml.
#pragma once

#include <map>

#include "apiclient/endpoint.h"

namespace muster::client {

// That of the last `muster up`.
inline constexpr const char* kLocalContext = "local";
// This host's scheduler or agent. It is never stored.
inline constexpr const char* kHostContext = "host";

struct Contexts {
  std::string current;
  std::map<std::string, Endpoint> all;
};

std::string XdgDir(const char* variable, const std::string& below_home);
Result<Contexts> LoadContexts();
Status SaveContexts(const Contexts& contexts);
// Adds or replaces one, and makes it the current one.
Status SetContext(const std::string& name, const Endpoint& endpoint);

}  // namespace muster::client
