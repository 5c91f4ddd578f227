#include "scheduler/replication/joining.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/version.h"
#include "common/daemon/daemon.h"
#include "common/net/seal.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/replication/etcd_server.h"

namespace muster::replication {
namespace {

using Notes = std::vector<std::string>;

bool IsInUse(const std::string& name) { return name != "lost+found" && !name.starts_with(".former-"); }

// The directories of logs and blobs may be mount points, so what is in them moves within them.
Result<std::string> SetStateAside(const Config& config) {
  const std::string label = Format("former-{}", WallMicros());
  for (const std::string& dir : {config.LogsDir(), config.BlobsDir()}) {
    const std::vector<std::string> names = NamesIn(dir);
    const std::string aside = Format("{}/.{}", dir, label);
    MUSTER_TRY(MakeDirs(aside));
    for (const std::string& name : names) {
      if (IsInUse(name) && rename(Resolve(dir, name).c_str(), Resolve(aside, name).c_str()) != 0)
        return SystemError("cannot set aside " + Resolve(dir, name));
    }
  }
  if (rename(config.StoreDir().c_str(), Format("{}.{}", config.StoreDir(), label).c_str()) != 0 &&
      errno != ENOENT)
    return SystemError("cannot set aside " + config.StoreDir());
  return Format("what this host had is kept in {0}/store.{1}, logs/.{1} and blobs/.{1} until you delete it",
                config.state_dir, label);
}

Status DeleteState(const Config& config) {
  if (const auto store = store::Store::OpenReadOnly(config.StoreDir(), config.key_dir); store.ok())
    MUSTER_TRY(RemoveTree(Resolve(config.key_dir, store->key().id())));
  for (const std::string& dir : {config.LogsDir(), config.BlobsDir()}) {
    for (const std::string& name : NamesIn(dir)) {
      if (IsInUse(name)) MUSTER_TRY(RemoveTree(Resolve(dir, name)));
    }
  }
  for (const char* name : {"store", "blobs-cache", "history", "before-upgrade", "ballast"})
    MUSTER_TRY(RemoveTree(Resolve(config.state_dir, name)));
  return {};
}

Status CheckFounder(const Config& config, const pb::Membership& wanted, bool is_member) {
  if (is_member) {
    return Error{ErrorCode::kConflict, "this scheduler has other standbys",
                 "run `muster admin standby remove` first"};
  }
  const auto stamp = ReadFile(config.state_dir + "/stamp", 1024);
  if (stamp.ok() && stamp->find(wanted.cluster_id()) != std::string::npos) return {};
  return Error{ErrorCode::kConflict,
               Format("this invitation is for the scheduler of cluster {}, which this host is not",
                      wanted.cluster_id())};
}

// A store that this host has may be behind, or of a history that has been given up, so it gets a new one.
Result<Notes> MakeRoomForCopies(const Config& config, const pb::Membership& wanted,
                                const std::optional<pb::Membership>& present) {
  const auto store = store::Store::OpenReadOnly(config.StoreDir(), config.key_dir);
  const std::string cluster = present ? present->cluster_id() : store.ok() ? store->position().cluster() : "";
  const uint64_t epoch = present ? present->epoch() : store.ok() ? store->position().epoch() : 0;
  if (!cluster.empty() && cluster != wanted.cluster_id()) {
    return Error{ErrorCode::kConflict, Format("this host has the scheduler of another cluster, {}", cluster),
                 Format("if that is no longer needed, move {} away", config.state_dir)};
  }
  if (!present && epoch >= wanted.epoch()) {
    return Error{ErrorCode::kConflict,
                 "this host runs the cluster's only scheduler, and the invitation is a standby's",
                 "give each host its own invitation"};
  }
  if (present && epoch == wanted.epoch()) MUSTER_TRY(RemoveTree(config.StoreDir()));
  if (IsMissing(store) ? !present || epoch == wanted.epoch() : present && epoch == wanted.epoch())
    return Notes();
  MUSTER_ASSIGN(std::string note, SetStateAside(config));
  return Notes{std::move(note)};
}

}  // namespace

Result<pb::Invitations> Invite(const pb::InviteMembersRequest& request, const store::Store& store,
                               const std::string& configuration) {
  MUSTER_TRY(CheckMembers(request.members(), request.founder()));
  pb::Invitation common;
  common.set_version(std::string(kVersion));
  *common.mutable_issued_at() = ToTimestamp(WallMicros());
  pb::Membership& shared = *common.mutable_membership();
  shared.set_cluster_id(store.position().cluster());
  shared.set_epoch(store.position().epoch());
  shared.set_id(Hex(RandomBytes(8)));
  shared.set_founder(request.founder());
  *shared.mutable_members() = request.members();
  const net::Credential authority = net::MakeAuthority("Muster members " + shared.id());
  shared.set_authority_pem(authority.certificate);
  std::vector<pb::Member> members(request.members().begin(), request.members().end());
  std::ranges::stable_partition(members,
                                [&](const pb::Member& each) { return each.name() != request.founder(); });
  pb::Invitations all;
  for (const pb::Member& member : members) {
    pb::Invitation& invitation = *all.add_invitations() = common;
    pb::Membership& own = *invitation.mutable_membership();
    own.set_own_name(member.name());
    own.set_key_pem(net::MakeKey());
    net::CertificateOrder order{
        .use = net::CertificateOrder::Use::kBoth, .name = member.name(), .hosts = {member.address()}};
    // etcd also compares the address from which a member calls.
    if (net::IsLoopback(member.address())) order.hosts.emplace_back("127.0.0.1");
    MUSTER_ASSIGN(order.public_key, net::PublicKeyOf(own.key_pem()));
    MUSTER_ASSIGN(*own.mutable_certificate_pem(), net::IssueCertificate(authority, order));
    if (member.witness() || member.name() == request.founder()) continue;
    invitation.set_store_key(store.key().bytes);
    invitation.set_configuration(configuration);
  }
  return all;
}

Result<Notes> Accept(const Config& config, const pb::Invitation& invitation) {
  const pb::Membership& wanted = invitation.membership();
  MUSTER_TRY(CheckMembers(wanted.members(), wanted.founder()));
  const pb::Member* own = FindMember(wanted, wanted.own_name());
  const bool is_founder = wanted.own_name() == wanted.founder();
  if (own == nullptr || !MemberTls(wanted).ok() ||
      invitation.store_key().size() != (own->witness() || is_founder ? 0 : net::kSealKeyBytes))
    return Invalid("the invitation is incomplete", "make a new one with `muster admin standby invite`");
  if (invitation.version() != kVersion) {
    return Error{
        ErrorCode::kConflict,
        Format("this host has release {}, and the leader {}", kVersion, Printable(invitation.version())),
        "install the same on both"};
  }
  if (!net::IsLoopback(own->address()) && !net::InterfaceOf(own->address()).ok()) {
    return Invalid(Format("the invitation is for {} at {}, which is not this host's address", own->name(),
                          own->address()),
                   "give each host its own invitation");
  }
  MUSTER_TRY(FindEtcd());
  const auto loaded = LoadMembership(config);
  const std::optional<pb::Membership> present = loaded.ok() ? *loaded : std::nullopt;
  if (present && present->id() == wanted.id()) return Notes();
  MUSTER_TRY(MakeDirs(config.state_dir));
  MUSTER_ASSIGN(const Fd lock, is_founder ? Fd() : LockStateDir(config.state_dir));
  Notes notes;
  if (is_founder) {
    MUSTER_TRY(CheckFounder(config, wanted, present.has_value()));
  } else if (!loaded.ok()) {
    MUSTER_ASSIGN(notes.emplace_back(), SetStateAside(config));
  } else {
    MUSTER_ASSIGN(notes, MakeRoomForCopies(config, wanted, present));
  }
  if (!invitation.store_key().empty()) {
    MUSTER_TRY(store::WriteStoreKey(config.key_dir, {invitation.store_key()}));
    MUSTER_TRY(scheduler::NoteFilesLoaded(config));
  }
  for (const std::string& path : {EtcdDir(config), FoundedMarker(config), EndedMarker(config)})
    MUSTER_TRY(RemoveTree(path));
  MUSTER_TRY(MakeDirs(EtcdDir(config) + "/data"));
  MUSTER_TRY(SaveMembership(config, wanted));
  return notes;
}

Result<Notes> Leave(const Config& config) {
  Notes notes;
  if (Exists(MembershipFile(config))) {
    MUSTER_ASSIGN(const Fd lock, LockStateDir(config.state_dir));
    if (Exists(EndedMarker(config))) {
      MUSTER_TRY(DeleteState(config));
    } else if (Exists(config.StoreDir()) || std::ranges::any_of(NamesIn(config.LogsDir()), IsInUse)) {
      MUSTER_ASSIGN(notes.emplace_back(), SetStateAside(config));
    }
    for (const char* name : {"stamp", "ca.pem"}) MUSTER_TRY(RemoveTree(Resolve(config.state_dir, name)));
    MUSTER_TRY(scheduler::ForgetSharedConfig(config));
  }
  MUSTER_TRY(RemoveTree(ReplicationDir(config)));
  return notes;
}

}  // namespace muster::replication
