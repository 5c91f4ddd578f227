#include "client/api/endpoint.h"

#include <unistd.h>

#include "common/config_file.h"
#include "common/net/pki.h"
#include "common/process.h"
#include "common/text.h"

namespace muster::client {
namespace {

std::string XdgDir(const char* variable, const std::string& below_home) {
  if (const std::string dir = GetEnv(variable); dir.starts_with('/')) return dir;
  const std::string home = GetEnv("HOME");
  return Resolve(home.starts_with('/') ? home : LookUpAccount(geteuid()).home, below_home);
}

std::string ContextPath() { return XdgDir("XDG_CONFIG_HOME", ".config") + "/muster/context.yaml"; }

Result<Endpoint> RemoteEndpoint(const std::string& text) {
  const auto address = net::ParseHostPort(text);
  if (!address.ok()) return address.error().At("MUSTER_ADDR");
  const std::string token(Trim(GetEnv("MUSTER_TOKEN")));
  if (token.empty()) {
    return Invalid("MUSTER_ADDR is set, but MUSTER_TOKEN is not",
                   "get one on the scheduler's host, with `muster admin token create`");
  }
  if (const auto valid = net::AuthorityOfToken(token); !valid.ok()) return valid.error().At("MUSTER_TOKEN");
  return Endpoint{.address = *address, .token = token};
}

}  // namespace

Result<Endpoint> FindEndpoint() {
  if (const std::string address = GetEnv("MUSTER_ADDR"); !address.empty()) return RemoteEndpoint(address);
  MUSTER_ASSIGN(const std::string dir, LocalClusterDir());
  if (GetEnv("MUSTER_DIR").empty() && !Exists(dir) && Exists(kSystemSocket)) return Endpoint{kSystemSocket};
  return LocalEndpoint(dir);
}

Endpoint LocalEndpoint(const std::string& dir) {
  return {.socket = dir + "/scheduler.sock", .local_dir = dir};
}

Result<std::string> LocalClusterDir() {
  std::string dir = GetEnv("MUSTER_DIR");
  if (!dir.empty()) {
    MUSTER_ASSIGN(const std::string here, dir.starts_with('/') ? dir : CurrentDir());
    return Resolve(here, dir);
  }
  if (const std::string context = ContextPath(); Exists(context)) {
    const std::vector<ConfigKey> keys = {PathKey("dir", dir)};
    MUSTER_TRY(ReadConfigFile(context, keys));
  }
  return IsDirectory(dir) ? dir : XdgDir("XDG_STATE_HOME", ".local/state") + "/muster/local";
}

std::string DownMarker(const std::string& dir) { return dir + "/down"; }

Status SetContext(const std::string& local_dir) {
  MUSTER_TRY(MakeDirs(DirName(ContextPath())));
  return ReplaceFile(ContextPath(), "dir: " + YamlQuote(local_dir) + "\n");
}

}  // namespace muster::client
