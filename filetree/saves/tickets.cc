#include "filetree/saves/tickets.h"

#include <algorithm>
#include <unordered_set>

#include "common/net/pki.h"

namespace muster::saves {

Result<pb::Grant> ReadTicket(const pb::Ticket& ticket, const std::string& authority_certificate,
                             Millis uptime) {
  pb::Grant grant;
  if (!net::IsSignedBy(authority_certificate, SignedPartOf(ticket), ticket.signature()) ||
      !grant.ParseFromString(ticket.grant()))
    return Error{ErrorCode::kDenied, "the ticket is not from this cluster's scheduler"};
  if (Millis(grant.expires_ms()) < uptime) return Error{ErrorCode::kDenied, "the ticket has expired"};
  return grant;
}

bool IsBearer(const pb::Grant& grant, const std::string& key_sha256) {
  return std::ranges::count(grant.group(), key_sha256, &pb::BlobPeer::key_sha256) != 0 ||
         std::ranges::count(grant.seeds(), key_sha256, &pb::BlobPeer::key_sha256) != 0;
}

Status CheckNames(const pb::Grant& grant, const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::unordered_set<std::string_view> left(names.begin(), names.end());
  for (const std::string& name : grant.names()) left.erase(name);
  return left.empty() && !names.empty() ? Status()
                                        : Error{ErrorCode::kDenied, "the ticket is not for these blobs"};
}

}  // namespace muster::saves
