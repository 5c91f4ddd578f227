#include "apiclient/contexts.h"

#include <unistd.h>

#include "common/base/format.h"
#include "common/config/config_file.h"
#include "common/os/process.h"

namespace muster::client {
namespace {

std::string ContextPath() { return XdgDir("XDG_CONFIG_HOME", ".config") + "/muster/context.yaml"; }

Status ReadLogins(const YamlNode& logins, Contexts& contexts) {
  for (const YamlNode& login : logins.children) {
    std::map<std::string, std::string> fields;
    for (const YamlNode& field : login.children) fields[field.NormalKey()] = field.scalar;
    auto endpoint = RemoteEndpoint(fields["address"], fields["token"]);
    if (!endpoint.ok()) return endpoint.error().At(login.key);
    contexts.all[login.key] = std::move(*endpoint);
  }
  return {};
}

}  // namespace

std::string XdgDir(const char* variable, const std::string& below_home) {
  if (const std::string dir = GetEnv(variable); dir.starts_with('/')) return dir;
  const std::string home = GetEnv("HOME");
  return Resolve(home.starts_with('/') ? home : LookUpAccount(geteuid()).home, below_home);
}

Result<Contexts> LoadContexts() {
  Contexts contexts{kLocalContext};
  std::string dir;
  const std::vector<ConfigKey> keys = {
      TextKey("current", contexts.current), PathKey("dir", dir), {"logins", [&](const YamlNode& node) {
                                                                    return ReadLogins(node, contexts);
                                                                  }}};
  if (Exists(ContextPath())) MUSTER_TRY(ReadConfigFile(ContextPath(), keys));
  if (!dir.empty()) contexts.all[kLocalContext] = LocalEndpoint(dir);
  if (const auto host = HostEndpoint()) contexts.all[kHostContext] = *host;
  return contexts;
}

Status SaveContexts(const Contexts& contexts) {
  std::string text = Format("current: {}\n", YamlQuote(contexts.current));
  std::string logins;
  for (const auto& [name, endpoint] : contexts.all) {
    if (!endpoint.local_dir.empty()) text += Format("dir: {}\n", YamlQuote(endpoint.local_dir));
    if (endpoint.token.empty()) continue;
    logins += Format("  {}: {{address: {}, token: {}}}\n", YamlQuote(name),
                     YamlQuote(net::JoinAddresses(endpoint.addresses)), endpoint.token);
  }
  MUSTER_TRY(MakeDirs(DirName(ContextPath())));
  return ReplaceFile(ContextPath(), text + (logins.empty() ? "" : "logins:\n" + logins));
}

Status SetContext(const std::string& name, const Endpoint& endpoint) {
  MUSTER_ASSIGN(Contexts contexts, LoadContexts());
  contexts.current = name;
  contexts.all[name] = endpoint;
  return SaveContexts(contexts);
}

}  // namespace muster::client
