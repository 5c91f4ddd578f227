// Checks the tickets with which nodes get blobs from each other. proto/peers.proto defines them.
#pragma once

#include "common/base/units.h"
#include "proto/peers.pb.h"

namespace muster::saves {

// The authority's key signs certificates too, which never begin like this.
inline std::string SignedPartOf(const pb::Ticket& ticket) { return "muster ticket\n" + ticket.grant(); }

// Fails with kDenied unless the authority has signed the ticket, and it is valid at the cluster's `uptime`.
Result<pb::Grant> ReadTicket(const pb::Ticket& ticket, const std::string& authority_certificate,
                             Millis uptime);
// Whether the node with this key may present the ticket.
bool IsBearer(const pb::Grant& grant, const std::string& key_sha256);
// Fails with kDenied unless the grant has all of `names`.
Status CheckNames(const pb::Grant& grant, const google::protobuf::RepeatedPtrField<std::string>& names);

}  // namespace muster::saves
