// A member's place among the schedulers and witnesses of a cluster. `state_dir/replication` has:
//
//   membership   A pb::Membership. Without it the scheduler runs alone.
//   founded      Exists on the founder once etcd has the cluster.
//   ended        Exists on a standby that has seen the leader go on alone.
//   etcd/        etcd's certificates, and its data.
#pragma once

#include <optional>

#include "common/net/address.h"
#include "common/net/tls.h"
#include "proto/standby_api.pb.h"
#include "scheduler/config/config.h"

namespace muster::replication {

using scheduler::Config;

// How far each of a member's ports is below that of its API.
enum class Port { kApi, kCopies, kEtcdClients, kEtcdPeers };
net::HostPort AddressOf(const pb::Member& member, Port port = Port::kApi);

inline std::string ReplicationDir(const Config& config) { return config.state_dir + "/replication"; }
inline std::string MembershipFile(const Config& config) { return ReplicationDir(config) + "/membership"; }
inline std::string FoundedMarker(const Config& config) { return ReplicationDir(config) + "/founded"; }
inline std::string EndedMarker(const Config& config) { return ReplicationDir(config) + "/ended"; }
inline std::string EtcdDir(const Config& config) { return ReplicationDir(config) + "/etcd"; }

// Nullopt on a host that is no member.
Result<std::optional<pb::Membership>> LoadMembership(const Config& config);
Status SaveMembership(const Config& config, const pb::Membership& membership);
// From its next start the scheduler runs alone.
Status DropMembership(const Config& config);

// Fails unless these can be a set of members, of which `founder` is a scheduler. CheckRoles leaves out their
// addresses.
Status CheckRoles(const google::protobuf::RepeatedPtrField<pb::Member>& members, const std::string& founder);
Status CheckMembers(const google::protobuf::RepeatedPtrField<pb::Member>& members,
                    const std::string& founder);
// Null if there is none of that name.
const pb::Member* FindMember(const pb::Membership& membership, const std::string& name);
const pb::Member& OwnMember(const pb::Membership& membership);
// The addresses of the schedulers' APIs, with that of `leader` first.
std::vector<net::HostPort> SchedulerAddresses(const pb::Membership& membership, const std::string& leader);

// For calls to etcd, and for both ends of the connections between schedulers.
Result<net::TlsContext> MemberTls(const pb::Membership& membership);

// An id that changes when the logs or the blobs are lost with their directory.
Result<std::string> DiskId(const Config& config);

}  // namespace muster::replication
