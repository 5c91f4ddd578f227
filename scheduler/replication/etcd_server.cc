#include "scheduler/replication/etcd_server.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/daemon/daemon.h"

namespace muster::replication {
namespace {

std::vector<std::string> EtcdFlags(const pb::Membership& membership, const std::string& dir) {
  std::vector<std::string> peers;
  for (const pb::Member& member : membership.members())
    peers.push_back(member.name() + "=" + AddressOf(member, Port::kEtcdPeers).Url());
  const std::string for_clients = AddressOf(OwnMember(membership), Port::kEtcdClients).Url();
  const std::string for_peers = AddressOf(OwnMember(membership), Port::kEtcdPeers).Url();
  std::vector<std::string> flags = {
      "--name=" + membership.own_name(), "--data-dir=" + dir + "/data", "--listen-client-urls=" + for_clients,
      "--advertise-client-urls=" + for_clients, "--listen-peer-urls=" + for_peers,
      "--initial-advertise-peer-urls=" + for_peers, "--initial-cluster=" + Join(peers, ","),
      "--initial-cluster-token=" + membership.id(), "--heartbeat-interval=50", "--election-timeout=400",
      "--pre-vote=true",
      // etcd has this many entries in memory, beside 5,000 for slow members.
      "--snapshot-count=1000", "--max-wals=2", "--max-snapshots=2", "--logger=zap", "--log-level=error"};
  for (const char* side : {"--", "--peer-"}) {
    flags.insert(flags.end(),
                 {Format("{}client-cert-auth=true", side), Format("{}trusted-ca-file={}/ca.pem", side, dir),
                  Format("{}cert-file={}/cert.pem", side, dir), Format("{}key-file={}/key.pem", side, dir)});
  }
  return flags;
}

}  // namespace

Result<std::string> FindEtcd() {
  auto program = FindProgram("etcd", GetEnv("PATH") + ":" + kDefaultPath, "/");
  if (program.ok()) return program;
  return Error{ErrorCode::kNotFound, "standby schedulers need etcd, which this host lacks",
               "install it with `apt install etcd-server`, or put etcd 3.4 or newer on the PATH"};
}

Status BecomeEtcd(const Config& config, const std::function<void()>& ready) {
  MUSTER_ASSIGN(const std::optional<pb::Membership> membership, LoadMembership(config));
  if (!membership) return Invalid("this host is no member of a cluster with standby schedulers");
  MUSTER_ASSIGN(const std::string program, FindEtcd());
  const std::string dir = EtcdDir(config);
  // Joining makes the directory. A member that had forgotten its votes could help to elect two leaders.
  if (!IsDirectory(dir + "/data") || (Exists(dir + "/has-run") && !IsDirectory(dir + "/data/member"))) {
    return Invalid("this member's etcd has lost its data in " + dir,
                   "run `muster admin standby add` for this host again");
  }
  MUSTER_ASSIGN(const Fd lock, LockStateDir(dir));
  MUSTER_TRY(ReplaceFile(dir + "/ca.pem", membership->authority_pem()));
  MUSTER_TRY(ReplaceFile(dir + "/cert.pem", membership->certificate_pem()));
  MUSTER_TRY(ReplaceFile(dir + "/key.pem", membership->key_pem()));
  MUSTER_TRY(MakeDirs(dir + "/data/member"));
  MUSTER_TRY(SyncDir(dir + "/data"));
  MUSTER_TRY(ReplaceFile(dir + "/has-run", ""));
  std::vector<std::string> args = EtcdFlags(*membership, dir);
  args.insert(args.begin(), "muster-etcd");
  // Nothing is inherited, since etcd would obey a proxy and its own variables. Before 3.5 it asks for this
  // one.
  std::vector<std::string> environment;
#ifdef __aarch64__
  environment.emplace_back("ETCD_UNSUPPORTED_ARCH=arm64");
#endif
  fcntl(lock.get(), F_SETFD, 0);
  ready();
  execve(program.c_str(), ToArgv(args).data(), ToArgv(environment).data());
  return SystemError("cannot run " + program);
}

}  // namespace muster::replication
