#include "scheduler/auth/authority.h"

#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/net/seal.h"
#include "common/os/process.h"
#include "filetree/saves/tickets.h"
#include "jobspec/model/validation.h"

namespace muster::scheduler {

Result<net::Credential> LoadAuthority(store::Store& store) {
  if (IsMissing(store.Authority())) {
    const std::string id = Hex(RandomBytes(8));
    const net::Credential made = net::MakeAuthority("Muster cluster " + id);
    pb::AuthorityRecord record;
    record.set_certificate_pem(made.certificate);
    record.set_key_pem(made.key);
    MUSTER_TRY(FoundCluster(store, id, std::move(record)));
  }
  MUSTER_ASSIGN(const pb::AuthorityRecord authority, store.Authority());
  return net::Credential{authority.certificate_pem(), authority.key_pem()};
}

Authority::Authority(Engine& engine, net::Credential credential, Millis node_lifetime)
    : engine_(engine),
      credential_(std::move(credential)),
      fingerprint_(*net::CertificateFingerprint(credential_.certificate)),
      seal_key_(net::HmacSha256(credential_.key, "seal").substr(0, net::kSealKeyBytes)),
      node_lifetime_(node_lifetime) {}

Result<std::string> Authority::IdentifyNode(const net::Peer& peer) const {
  if (!peer.certificate) {
    return Error{ErrorCode::kUnauthenticated, "only a node, with its certificate, may connect here"};
  }
  const auto member = engine_.store().Member(peer.certificate->name);
  if (!IsMissing(member)) MUSTER_TRY(member);
  if (member.ok() && member->key_sha256() == peer.certificate->key_fingerprint) return member->node();
  return Error{ErrorCode::kDenied, "node " + peer.certificate->name + " was removed from the cluster",
               "add it again, or run `muster node join` on it with a new token"};
}

std::string Authority::JobToken(uint64_t job, const std::string& attempt_uid) const {
  const std::string secret = net::HmacSha256(credential_.key, Format("job {} {}", job, attempt_uid));
  return Format("mst_{}_{}_{}", fingerprint_, secret.substr(0, fingerprint_.size()), job);
}

pb::Ticket Authority::Sign(const pb::Grant& grant) const {
  pb::Ticket ticket;
  ticket.set_grant(grant.SerializeAsString());
  ticket.set_signature(net::SignBytes(credential_.key, saves::SignedPartOf(ticket)));
  return ticket;
}

Result<pb::Grant> Authority::Verify(const pb::Ticket& ticket, Millis uptime) const {
  return saves::ReadTicket(ticket, credential_.certificate, uptime);
}

pb::SealedJob Authority::Seal(const pb::RecallRecord& record) const {
  pb::SealedJob made;
  made.set_sealed(net::Seal(seal_key_, record.SerializeAsString(), "recall"));
  return made;
}

std::optional<pb::RecallRecord> Authority::Unseal(const pb::SealedJob& job) const {
  pb::RecallRecord record;
  if (!job.record().empty()) {
    // Compared by hash, so that the time it takes tells nothing.
    const bool is_genuine = net::Sha256(job.signature()) ==
                            net::Sha256(net::HmacSha256(credential_.key, "record " + job.record()));
    return is_genuine && record.mutable_job()->ParseFromString(job.record()) ? std::optional(record)
                                                                             : std::nullopt;
  }
  const std::optional<std::string> bytes = net::Unseal(seal_key_, job.sealed(), "recall");
  return bytes && record.ParseFromString(*bytes) ? std::optional(record) : std::nullopt;
}

Result<pb::JoinNodeResponse> Authority::JoinNode(const pb::JoinNodeRequest& request) {
  MUSTER_TRY(jobspec::CheckIdentifier(request.node()));
  MUSTER_ASSIGN(const std::string fingerprint, net::KeyFingerprint(request.public_key_pem()));
  const net::CertificateOrder order{.name = request.node(),
                                    .public_key = request.public_key_pem(),
                                    .lifetime = std::chrono::ceil<std::chrono::seconds>(node_lifetime_)};
  pb::JoinNodeResponse response;
  MUSTER_ASSIGN(*response.mutable_certificate_pem(), net::IssueCertificate(credential_, order));
  MUSTER_TRY(Claim(request.node(), fingerprint));
  response.set_cluster_id(engine_.uncommitted().cluster.id());
  response.set_authority_pem(credential_.certificate);
  return response;
}

// The same key may ask again: its first answer may have been lost.
Status Authority::Claim(const std::string& node, const std::string& key_fingerprint) {
  const auto member = engine_.store().Member(node);
  if (!IsMissing(member)) MUSTER_TRY(member);
  const std::string holder =
      member.ok() ? member->key_sha256() : claims_.try_emplace(node, key_fingerprint).first->second;
  if (holder != key_fingerprint) {
    return Error{
        ErrorCode::kConflict, "the cluster already has a node named " + Quoted(node),
        "set another `name` for this one or, if it replaces that one, run `muster node remove " + node + "`"};
  }
  if (member.ok()) return {};
  pb::Record record;
  record.mutable_member()->set_node(node);
  record.mutable_member()->set_key_sha256(key_fingerprint);
  engine_.Stage(std::move(record));
  engine_.AfterCommit([this] { claims_.clear(); });
  log::Info("node {} joined", node);
  return {};
}

}  // namespace muster::scheduler
