#include "nodeagent/identity.h"

#include <thread>

#include "common/config_file.h"
#include "common/log.h"
#include "common/net/http_client.h"
#include "common/text.h"
#include "proto/api.pb.h"

namespace muster::agent {
namespace {

constexpr size_t kMaxFileBytes = 65536;
constexpr Millis kJoinTimeout = std::chrono::seconds(10);

std::string IdentityPath(const std::string& state_dir) { return state_dir + "/identity.yaml"; }

// Saved before it is used, so that a join that is cut short can be repeated under the same name.
Result<std::string> LoadOrMakeKey(const std::string& state_dir) {
  const std::string path = state_dir + "/node.key";
  if (!Exists(path)) MUSTER_TRY(ReplaceFile(path, net::MakeKey()));
  return ReadFile(path, kMaxFileBytes);
}

Result<std::string> ReadToken(const std::string& path) {
  const auto bytes = ReadFile(path, kMaxFileBytes);
  if (!bytes.ok()) {
    return Invalid("this node has not joined a cluster: " + bytes.error().message,
                   "put the output of `muster admin token create --join` there, or set `token_file`");
  }
  MUSTER_ASSIGN(const std::string text, NormalizeTextFile(*bytes));
  if (const auto valid = net::AuthorityOfToken(Trim(text)); !valid.ok()) return valid.error().At(path);
  return std::string(Trim(text));
}

Result<pb::JoinNodeResponse> AskToJoin(const net::HostPort& scheduler, const std::string& token,
                                       const pb::JoinNodeRequest& request) {
  MUSTER_ASSIGN(const net::TlsContext tls,
                net::TlsContext::ForClient(*net::AuthorityOfToken(token), std::nullopt));
  MUSTER_ASSIGN(net::HttpClient client, net::HttpClient::ConnectTls(scheduler, tls, kJoinTimeout));
  MUSTER_ASSIGN(const net::HttpResponse answer, client.Send({.target = "/api/v1/JoinNode",
                                                             .content_type = std::string(net::kProtobufType),
                                                             .authorization = "Bearer " + token,
                                                             .body = request.SerializeAsString()},
                                                            kJoinTimeout));
  pb::JoinNodeResponse response;
  if (answer.status == 200 && response.ParseFromString(answer.body)) return response;
  pb::ApiError refusal;
  refusal.ParseFromString(answer.body);
  return Error{net::FromHttp(answer.status), refusal.message(), refusal.hint()};
}

Status Join(const Config& config, Identity& identity) {
  MUSTER_ASSIGN(const std::string token, ReadToken(config.token_file));
  pb::JoinNodeRequest request;
  request.set_node(config.name);
  MUSTER_ASSIGN(*request.mutable_public_key_pem(), net::PublicKeyOf(identity.credential.key));
  auto response = AskToJoin(config.scheduler, token, request);
  for (Millis delay(250); !response.ok() && response.error().code == ErrorCode::kUnavailable; delay *= 2) {
    delay = std::min(delay, kJoinTimeout);
    log::Warn("cannot join yet: {}", response.error().Line());
    std::this_thread::sleep_for(delay);
    response = AskToJoin(config.scheduler, token, request);
  }
  if (!response.ok()) return response.error().At("cannot join");
  identity.name = config.name;
  identity.cluster_id = response->cluster_id();
  identity.authority = response->authority_pem();
  identity.credential.certificate = response->certificate_pem();
  return Save(identity, config.state_dir);
}

}  // namespace

Result<Identity> LoadOrJoin(const Config& config) {
  Identity identity;
  MUSTER_ASSIGN(identity.credential.key, LoadOrMakeKey(config.state_dir));
  const std::string path = IdentityPath(config.state_dir);
  if (!Exists(path)) MUSTER_TRY(Join(config, identity));
  const std::vector<ConfigKey> keys = {
      TextKey("name", identity.name), TextKey("cluster_id", identity.cluster_id),
      ParsedKey("epoch", identity.epoch, Between(0, INT64_MAX)), TextKey("authority", identity.authority),
      TextKey("certificate", identity.credential.certificate)};
  MUSTER_TRY(ReadConfigFile(path, keys));
  if (identity.name == config.name) return identity;
  return Invalid(
      Format("this node joined as {}, but is now named {}", Quoted(identity.name), Quoted(config.name)),
      "set `name` back, or delete " + path + " and join again");
}

Status Save(const Identity& identity, const std::string& state_dir) {
  return ReplaceFile(IdentityPath(state_dir),
                     Format("name: {}\ncluster_id: {}\nepoch: {}\nauthority: {}\ncertificate: {}\n",
                            YamlQuote(identity.name), YamlQuote(identity.cluster_id), identity.epoch,
                            YamlQuote(identity.authority), YamlQuote(identity.credential.certificate)));
}

Result<net::TlsContext> MakeTls(const Identity& identity) {
  MUSTER_ASSIGN(const std::string fingerprint, net::CertificateFingerprint(identity.authority));
  return net::TlsContext::ForClient(fingerprint, identity.credential);
}

}  // namespace muster::agent
