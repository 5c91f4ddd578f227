#include "scheduler/server/access.h"

#include <unistd.h>

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/validation.h"

namespace muster::server {
namespace {

constexpr uint32_t kJoinTokenSeconds = 3600;
constexpr uint32_t kUserTokenSeconds = 30 * 24 * 3600;
constexpr const char* kGetToken = "get one on the scheduler's host, with `muster admin token create`";

bool IsMissing(const auto& result) { return !result.ok() && result.error().code == ErrorCode::kNotFound; }

}  // namespace

Result<net::Credential> FoundCluster(store::Store& store) {
  if (IsMissing(store.Authority())) {
    std::vector<pb::Record> records(2);
    pb::ClusterRecord& cluster = *records[0].mutable_cluster();
    cluster.set_id(Hex(RandomBytes(8)));
    cluster.set_epoch(1);
    const net::Credential made = net::MakeAuthority("Muster cluster " + cluster.id());
    records[1].mutable_authority()->set_certificate_pem(made.certificate);
    records[1].mutable_authority()->set_key_pem(made.key);
    MUSTER_TRY(store.Commit(records));
  }
  MUSTER_ASSIGN(const pb::AuthorityRecord authority, store.Authority());
  return net::Credential{authority.certificate_pem(), authority.key_pem()};
}

Result<net::TlsContext> MakeServerTls(const net::Credential& authority, const net::HostPort& listen) {
  // Muster's own clients go by the authority alone. The names are for curl and its kind.
  net::CertificateOrder order{.use = net::CertificateOrder::Use::kServer,
                              .name = "muster-scheduler",
                              .hosts = {"localhost", "127.0.0.1", "::1", listen.host}};
  if (jobspec::CheckIdentifier(HostName()).ok()) order.hosts.push_back(HostName());
  net::Credential own{.key = net::MakeKey()};
  MUSTER_ASSIGN(order.public_key, net::PublicKeyOf(own.key));
  MUSTER_ASSIGN(own.certificate, net::IssueCertificate(authority, order));
  return net::TlsContext::ForServer(own, authority.certificate);
}

Access::Access(Engine& engine, net::Credential authority)
    : engine_(engine),
      authority_(std::move(authority)),
      owner_uid_(geteuid()),
      owner_(LookUpAccount(owner_uid_).name) {}

Result<Caller> Access::IdentifyUser(const net::Peer& peer, const std::string& authorization) const {
  if (peer.uid == owner_uid_) return Caller{owner_};
  if (peer.uid) {
    return Error{ErrorCode::kDenied, "this cluster serves only " + owner_, "start your own with `muster up`"};
  }
  constexpr std::string_view kScheme = "bearer ";
  if (!Lower(authorization).starts_with(kScheme)) {
    return Error{ErrorCode::kUnauthenticated, "the request has no token", kGetToken};
  }
  const auto token =
      engine_.store().Token(net::Sha256(Trim(std::string_view(authorization).substr(kScheme.size()))));
  if (IsMissing(token)) {
    return Error{ErrorCode::kUnauthenticated, "this cluster does not know the token", kGetToken};
  }
  MUSTER_TRY(token);
  if (ToMicros(token->expires_at()) < WallMicros()) {
    return Error{ErrorCode::kUnauthenticated, "the token expired at " + FormatUtc(token->expires_at()),
                 kGetToken};
  }
  return Caller{token->user(), token->join()};
}

Result<std::string> Access::IdentifyNode(const net::Peer& peer) const {
  if (!peer.certificate) {
    return Error{ErrorCode::kUnauthenticated, "only a node, with its certificate, may connect here"};
  }
  const auto member = engine_.store().Member(peer.certificate->name);
  if (!IsMissing(member)) MUSTER_TRY(member);
  if (member.ok() && member->key_sha256() == peer.certificate->key_fingerprint) return member->node();
  return Error{ErrorCode::kDenied, "node " + peer.certificate->name + " was removed from the cluster",
               "delete the identity.yaml in its state_dir and give it a new join token"};
}

Result<pb::Token> Access::CreateToken(const Caller& caller, const pb::CreateTokenRequest& request) {
  const uint32_t usual = request.join() ? kJoinTokenSeconds : kUserTokenSeconds;
  pb::Token token;
  MUSTER_ASSIGN(const std::string fingerprint, net::CertificateFingerprint(authority_.certificate));
  token.set_token(net::MakeToken(fingerprint));
  *token.mutable_expires_at() =
      ToTimestamp(WallMicros() + int64_t{request.ttl_s() != 0 ? request.ttl_s() : usual} * 1'000'000);
  pb::Record record;
  record.mutable_token()->set_sha256(net::Sha256(token.token()));
  record.mutable_token()->set_join(request.join());
  record.mutable_token()->set_user(caller.user);
  *record.mutable_token()->mutable_expires_at() = token.expires_at();
  engine_.Stage(std::move(record));
  return token;
}

Result<pb::JoinNodeResponse> Access::JoinNode(const pb::JoinNodeRequest& request) {
  MUSTER_TRY(jobspec::CheckIdentifier(request.node()));
  MUSTER_ASSIGN(const std::string fingerprint, net::KeyFingerprint(request.public_key_pem()));
  pb::JoinNodeResponse response;
  MUSTER_ASSIGN(
      *response.mutable_certificate_pem(),
      net::IssueCertificate(authority_, {.name = request.node(), .public_key = request.public_key_pem()}));
  MUSTER_TRY(Claim(request.node(), fingerprint));
  response.set_cluster_id(engine_.state().cluster.id());
  response.set_authority_pem(authority_.certificate);
  return response;
}

// The same key may ask again: its first answer may have been lost.
Status Access::Claim(const std::string& node, const std::string& key_fingerprint) {
  const auto member = engine_.store().Member(node);
  if (!IsMissing(member)) MUSTER_TRY(member);
  const std::string holder =
      member.ok() ? member->key_sha256() : claims_.try_emplace(node, key_fingerprint).first->second;
  if (holder != key_fingerprint) {
    return Error{
        ErrorCode::kConflict, "the cluster already has a node named " + Quoted(node),
        "set another `name` for this one or, if it replaces that one, run `muster node remove " + node + "`"};
  }
  pb::Record record;
  record.mutable_member()->set_node(node);
  record.mutable_member()->set_key_sha256(key_fingerprint);
  engine_.Stage(std::move(record));
  engine_.AfterCommit([this] { claims_.clear(); });
  log::Info("node {} joined", node);
  return {};
}

}  // namespace muster::server
