#include "nodeagent/enrol/identity.h"

#include <thread>

#include "common/base/text.h"
#include "common/config/config_file.h"
#include "common/logging/logging.h"
#include "common/net/http_client.h"
#include "proto/api.pb.h"

namespace muster::agent {
namespace {

constexpr size_t kMaxFileBytes = 65536;
constexpr Millis kJoinTimeout = std::chrono::seconds(10);

std::string IdentityPath(const std::string& state_dir) { return state_dir + "/identity.yaml"; }
std::string KeyPath(const std::string& state_dir) { return state_dir + "/node.key"; }

// Saved before it is used, so that a join that is cut short can be repeated under the same name.
Result<std::string> LoadOrMakeKey(const std::string& state_dir) {
  const std::string path = KeyPath(state_dir);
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

// With a token it joins; without one, it renews.
Result<pb::JoinNodeResponse> AskAt(const net::HostPort& scheduler, const Config& config,
                                   const Identity& identity, const std::string& token) {
  pb::JoinNodeRequest request;
  request.set_node(config.name);
  MUSTER_ASSIGN(*request.mutable_public_key_pem(), net::PublicKeyOf(identity.credential.key));
  MUSTER_ASSIGN(const net::TlsContext tls,
                token.empty() ? MakeTls(identity)
                              : net::TlsContext::ForClient(*net::AuthorityOfToken(token), std::nullopt));
  MUSTER_ASSIGN(net::HttpClient client,
                net::HttpClient::ConnectTls(scheduler, tls, net::Patience::For(kJoinTimeout)));
  MUSTER_ASSIGN(const net::HttpResponse answer,
                client.Send({.target = token.empty() ? "/api/v1/RenewCertificate" : "/api/v1/JoinNode",
                             .content_type = std::string(net::kProtobufType),
                             .authorization = token.empty() ? "" : "Bearer " + token,
                             .body = request.SerializeAsString()},
                            net::Patience::For(kJoinTimeout)));
  pb::JoinNodeResponse response;
  if (answer.status == 200 && response.ParseFromString(answer.body)) return response;
  pb::ApiError refusal;
  refusal.ParseFromString(answer.body);
  return Error{net::FromHttp(answer.status), refusal.message(), refusal.hint()};
}

// A renewal goes first to the leader that the agent last had.
Result<pb::JoinNodeResponse> Ask(const Config& config, const Identity& identity, const std::string& token) {
  std::vector<net::HostPort> schedulers = config.schedulers;
  const auto note = ReadFile(SchedulersNote(config), kMaxFileBytes);
  if (const auto last = note.ok() ? net::ParseHostPort(Split(*note, '\n')[0]) : note.error(); last.ok())
    schedulers.insert(token.empty() ? schedulers.begin() : schedulers.end(), *last);
  Result<pb::JoinNodeResponse> response = AskAt(schedulers[0], config, identity, token);
  for (size_t next = 1;
       next < schedulers.size() && !response.ok() && response.error().code == ErrorCode::kUnavailable;
       ++next) {
    if (schedulers[next] != schedulers[0]) response = AskAt(schedulers[next], config, identity, token);
  }
  return response;
}

Status Adopt(const Config& config, const Result<pb::JoinNodeResponse>& response, Identity& identity) {
  if (!response.ok()) return response.error().At("cannot join");
  if (identity.cluster_id != response->cluster_id()) MUSTER_TRY(RemoveTree(SchedulersNote(config)));
  identity.name = config.name;
  identity.cluster_id = response->cluster_id();
  identity.authority = response->authority_pem();
  identity.credential.certificate = response->certificate_pem();
  return Save(identity, config.state_dir);
}

Status JoinWithPatience(const Config& config, Identity& identity) {
  MUSTER_ASSIGN(const std::string token, ReadToken(config.token_file));
  auto response = Ask(config, identity, token);
  for (Millis delay(250); !response.ok() && response.error().code == ErrorCode::kUnavailable; delay *= 2) {
    delay = std::min(delay, kJoinTimeout);
    log::Warn("cannot join yet: {}", response.error().Line());
    std::this_thread::sleep_for(delay);
    response = Ask(config, identity, token);
  }
  return Adopt(config, response, identity);
}

// With only a key, if it has not joined.
Result<Identity> LoadUnderName(const Config& config) {
  MUSTER_ASSIGN(Identity identity, LoadIdentity(config.state_dir));
  MUSTER_ASSIGN(identity.credential.key, LoadOrMakeKey(config.state_dir));
  if (identity.name.empty() || identity.name == config.name) return identity;
  return Invalid(
      Format("this node joined as {}, but is now named {}", Quoted(identity.name), Quoted(config.name)),
      "set `name` back, or run `muster node leave` on it and join again");
}

}  // namespace

Result<Identity> LoadIdentity(const std::string& state_dir) {
  Identity identity;
  const std::vector<ConfigKey> keys = {
      TextKey("name", identity.name), TextKey("cluster_id", identity.cluster_id),
      ParsedKey("epoch", identity.epoch, Between(0, INT64_MAX)), TextKey("authority", identity.authority),
      TextKey("certificate", identity.credential.certificate)};
  if (Exists(IdentityPath(state_dir))) MUSTER_TRY(ReadConfigFile(IdentityPath(state_dir), keys));
  return identity;
}

Result<Identity> LoadOrJoin(const Config& config) {
  MUSTER_ASSIGN(Identity identity, LoadUnderName(config));
  if (identity.name.empty()) MUSTER_TRY(JoinWithPatience(config, identity));
  return identity;
}

Result<Identity> JoinNow(const Config& config, const std::string& token) {
  MUSTER_ASSIGN(Identity identity, LoadUnderName(config));
  const bool is_new = identity.name.empty();
  if (token.empty() && !is_new) return identity;
  if (token.empty()) {
    return Invalid("this host has not joined a cluster, and there is no token",
                   "give --token-file the output of `muster admin token create --join`");
  }
  MUSTER_ASSIGN(const std::string authority, net::AuthorityOfToken(token));
  MUSTER_ASSIGN(const std::string own, is_new ? authority : net::CertificateFingerprint(identity.authority));
  if (own != authority) {
    return Error{ErrorCode::kConflict, "this host is node " + Quoted(identity.name) + " of another cluster",
                 "run `muster node leave` on it first"};
  }
  // A member asks too: its key counts again if the node was removed.
  const auto response = Ask(config, identity, token);
  const auto left = net::TimeLeft(identity.credential.certificate);
  if (!response.ok() || !left.ok() || *left <= std::chrono::seconds(0))
    MUSTER_TRY(Adopt(config, response, identity));
  return identity;
}

Status DeleteIdentity(const std::string& state_dir) {
  MUSTER_TRY(RemoveTree(IdentityPath(state_dir)));
  MUSTER_TRY(RemoveTree(SchedulersNote({.state_dir = state_dir})));
  return RemoveTree(KeyPath(state_dir));
}

Result<std::string> RenewCertificate(const Config& config, const Identity& identity) {
  MUSTER_ASSIGN(const std::chrono::seconds left, net::TimeLeft(identity.credential.certificate));
  const bool expired = left <= std::chrono::seconds(0);
  const auto token = expired ? ReadToken(config.token_file) : std::string();
  const auto response = token.ok() ? Ask(config, identity, *token) : token.error();
  if (response.ok() && response->cluster_id() == identity.cluster_id) return response->certificate_pem();
  const std::string why = response.ok() ? "the token is another cluster's" : response.error().message;
  if (!expired) return Error{ErrorCode::kFailed, "cannot renew this node's certificate: " + why};
  return Error{ErrorCode::kDenied, "this node's certificate has expired",
               "put a new join token in " + config.token_file};
}

// Soon once less than half a year is left, so that a node can be off for that long.
Millis TimeToRenewal(const Identity& identity) {
  using namespace std::chrono_literals;
  const auto left = net::TimeLeft(identity.credential.certificate);
  if (!left.ok() || *left <= 0s) return 2s;
  return std::min<Millis>(Millis(*left) / 3, std::max<Millis>(*left - std::chrono::days(180), 1h));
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
