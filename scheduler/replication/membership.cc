#include "scheduler/replication/membership.h"

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/checksum.h"
#include "common/os/process.h"
#include "jobspec/model/validation.h"

namespace muster::replication {

net::HostPort AddressOf(const pb::Member& member, Port port) {
  return {member.address(), static_cast<uint16_t>(member.port() - static_cast<uint32_t>(port))};
}

Result<std::optional<pb::Membership>> LoadMembership(const Config& config) {
  const auto bytes = ReadFile(MembershipFile(config), size_t{1} << 20);
  if (IsMissing(bytes)) return std::optional<pb::Membership>();
  MUSTER_TRY(bytes);
  const auto content = CheckedContent(*bytes);
  if (pb::Membership membership; content && membership.ParseFromString(std::string(*content)))
    return std::optional(std::move(membership));
  return Error{ErrorCode::kFailed, MembershipFile(config) + " is damaged",
               "run `muster admin standby add` for this host again"};
}

Status SaveMembership(const Config& config, const pb::Membership& membership) {
  MUSTER_TRY(MakeDirs(ReplicationDir(config)));
  MUSTER_TRY(SyncDir(config.state_dir));
  return ReplaceFile(MembershipFile(config), WithChecksum(membership.SerializeAsString()));
}

Status DropMembership(const Config& config) {
  MUSTER_TRY(RemoveTree(MembershipFile(config)));
  return SyncDir(ReplicationDir(config));
}

Status CheckRoles(const google::protobuf::RepeatedPtrField<pb::Member>& members, const std::string& founder) {
  constexpr size_t kLongestName = 64;
  std::set<std::string> names;
  for (const pb::Member& member : members) {
    MUSTER_TRY(jobspec::CheckIdentifier(member.name()));
    if (member.name().size() > kLongestName)
      return Invalid(Format("a member's name has at most {} characters", kLongestName));
    if (!names.insert(member.name()).second) return Invalid("two members are named " + Quoted(member.name()));
  }
  if (members.size() == 2) {
    return Invalid(
        "two members alone cannot tell a dead partner from a cut cable, so neither could take over",
        "add a third with --witness HOST; any small host will do, also a node");
  }
  if (members.size() != 3 && members.size() != 5) {
    return Invalid(Format("a cluster has 3 or 5 members, and this would make {}", members.size()),
                   "to replace one, run `muster admin standby remove`, and add those that are to be members");
  }
  const auto first = std::ranges::find(members, founder, &pb::Member::name);
  if (first == members.end() || first->witness()) return Invalid("the leader must be one of the schedulers");
  if (std::ranges::count(members, false, &pb::Member::witness) < 2)
    return Invalid("witnesses alone cannot take over", "name a host for a standby scheduler");
  return {};
}

Status CheckMembers(const google::protobuf::RepeatedPtrField<pb::Member>& members,
                    const std::string& founder) {
  MUSTER_TRY(CheckRoles(members, founder));
  std::set<std::string> sockets;
  for (const pb::Member& member : members) {
    if (!net::IsIpAddress(member.address()) || member.address() == "0.0.0.0" || member.address() == "::")
      return Invalid(Format("{}: {} is not a host's IP address", member.name(), Quoted(member.address())));
    if (member.port() <= static_cast<uint32_t>(Port::kEtcdPeers) || member.port() > UINT16_MAX)
      return Invalid(Format("{}: {} cannot be its port", member.name(), member.port()));
    for (const Port port : {Port::kApi, Port::kCopies, Port::kEtcdClients, Port::kEtcdPeers}) {
      if (const std::string socket = AddressOf(member, port).Text(); !sockets.insert(socket).second)
        return Invalid("two members would listen on " + socket, "name each host once");
    }
  }
  return {};
}

const pb::Member* FindMember(const pb::Membership& membership, const std::string& name) {
  const auto found = std::ranges::find(membership.members(), name, &pb::Member::name);
  return found == membership.members().end() ? nullptr : &*found;
}

const pb::Member& OwnMember(const pb::Membership& membership) {
  const pb::Member* own = FindMember(membership, membership.own_name());
  MUSTER_CHECK(own != nullptr);
  return *own;
}

std::vector<net::HostPort> SchedulerAddresses(const pb::Membership& membership, const std::string& leader) {
  std::vector<net::HostPort> addresses;
  for (const pb::Member& member : membership.members()) {
    if (!member.witness())
      addresses.insert(member.name() == leader ? addresses.begin() : addresses.end(), AddressOf(member));
  }
  return addresses;
}

Result<net::TlsContext> MemberTls(const pb::Membership& membership) {
  return net::TlsContext::ForEtcd(membership.authority_pem(),
                                  {membership.certificate_pem(), membership.key_pem()});
}

Result<std::string> DiskId(const Config& config) {
  std::string id;
  for (const std::string& dir : {config.LogsDir(), config.BlobsDir()}) {
    if (!Exists(dir + "/.disk")) MUSTER_TRY(ReplaceFile(dir + "/.disk", Hex(RandomBytes(8))));
    MUSTER_ASSIGN(const std::string part, ReadFile(dir + "/.disk", 1024));
    id += Hex(part);
  }
  return id;
}

}  // namespace muster::replication
