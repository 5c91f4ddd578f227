#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/timestamps.h"
#include "common/daemon/member_mark.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "common/proto/json.h"
#include "proto/admin_output.pb.h"
#include "scheduler/daemon/member.h"
#include "scheduler/daemon/serving.h"
#include "scheduler/recovery/promotion.h"
#include "scheduler/recovery/restore.h"
#include "scheduler/replication/etcd_server.h"
#include "scheduler/replication/joining.h"

namespace muster::scheduler {
namespace {

Status ServeAlone(const Config& own, DiskGuard& disk, const DaemonStart& start) {
  MUSTER_ASSIGN(store::Store store, store::Store::Open(own.StoreDir(), own.key_dir, UpgradeFor(own)));
  MUSTER_ASSIGN(const net::Credential authority, LoadAuthority(store));
  MUSTER_ASSIGN(const Config config, SettleConfig(own, store, false));
  MUSTER_TRY(ReplaceFile(config.state_dir + "/ca.pem", authority.certificate, 0644));
  MUSTER_TRY(WriteStamps(config, store.position()));
  MUSTER_ASSIGN(core::Snapshot snapshot, LoadSnapshot(store, WallMicros(), config.core.rules.half_life));
  net::EventLoop loop;
  MUSTER_ASSIGN(const auto tls, ServerTls::Make(loop, config, authority));
  Serving serving(loop, config, store, disk, std::move(snapshot), authority, nullptr);
  net::HttpServer http(loop, serving.router());
  MUSTER_ASSIGN(const uint16_t port, Listen(http, config, *tls));
  MUSTER_TRY(serving.Start(*tls, port));
  start.ready();
  systemd::ReportReady();
  const systemd::Watchdog watchdog(loop);
  loop.RunUntilSignalled();
  serving.Stop();
  log::Info("stopped; jobs run on");
  std::_Exit(0);
}

// Files that root left there, as after a restore, would keep the service from starting. With `reads_all`, the
// process can still read any file: on a new host, a backup belongs to another uid.
Status BecomeOwnerOf(const std::string& state_dir, bool reads_all) {
  struct stat dir{};
  if (geteuid() != 0 || stat(state_dir.c_str(), &dir) != 0 || dir.st_uid == 0) return {};
  const bool keeps_capabilities = reads_all && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0;
  if (setgroups(0, nullptr) != 0 || setgid(dir.st_gid) != 0 || setuid(dir.st_uid) != 0)
    return SystemError("cannot become the owner of " + state_dir);
  if (!keeps_capabilities) return {};
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  syscall(SYS_capget, &header, sets.data());
  const uint32_t reading = sets[0].permitted & CAP_TO_MASK(CAP_DAC_READ_SEARCH);
  sets = {{{.effective = reading, .permitted = reading}}};
  return syscall(SYS_capset, &header, sets.data()) == 0 ? Status()
                                                        : SystemError("cannot give up root's rights");
}

// For the `muster` command, which shows it.
Status PrintOutcome(const auto& outcome) {
  MUSTER_TRY(outcome);
  return WriteAll(STDOUT_FILENO, ToJson(*outcome, JsonStyle::kOneLine) + "\n");
}

Status PrintNotes(const Result<std::vector<std::string>>& notes) {
  MUSTER_TRY(notes);
  pb::HostSetup done;
  done.mutable_notes()->Assign(notes->begin(), notes->end());
  return PrintOutcome(Result<pb::HostSetup>(done));
}

Result<std::vector<std::string>> JoinFromStdin(const Config& config) {
  MUSTER_ASSIGN(const std::string json, ReadAll(STDIN_FILENO, size_t{4} << 20));
  pb::Invitation invitation;
  MUSTER_TRY(FromJson(json, invitation));
  return replication::Accept(config, invitation);
}

Status CheckMayRunAlone(const Config& config) {
  if (config.paths.empty() || !Exists(MemberMark(config.paths[0])) || Exists(config.StoreDir()))
    return CheckStoreIsCurrent(config);
  return Error{ErrorCode::kFailed,
               "this host was one of several schedulers, and has lost " + config.state_dir,
               "run `muster admin standby add` for it again, or `muster admin restore`; to found a new "
               "cluster, delete " +
                   MemberMark(config.paths[0])};
}

Status Run(const DaemonStart& start) {
  FixMallocThresholds();
  MUSTER_ASSIGN(const Config config, ReadConfig(start.config_paths));
  if (start.check_only) return {};
  const ParsedFlags& flags = start.flags;
  RestoreOrder order{flags.Value("restore")};
  if (flags.Has("number")) {
    MUSTER_ASSIGN(order.number, flags.Integer("number", 1, INT32_MAX));
  }
  if (flags.Has("passphrase")) {
    MUSTER_ASSIGN(order.passphrase, ReadAll(STDIN_FILENO, 4096));
  }
  if (flags.Has("restore")) order.earlier_restores = CountRestore(order.backup_dir);
  MUSTER_TRY(BecomeOwnerOf(config.state_dir, flags.Has("restore") || flags.Has("verify")));
  if (flags.Has("etcd")) return replication::BecomeEtcd(config, start.ready);
  if (flags.Has("member")) {
    pb::HostSetup member;
    if (Exists(replication::MembershipFile(config))) member.set_node(HostName());
    return PrintOutcome(Result<pb::HostSetup>(member));
  }
  if (flags.Has("join")) return PrintNotes(JoinFromStdin(config));
  if (flags.Has("leave")) return PrintNotes(replication::Leave(config));
  MUSTER_ASSIGN(const Fd lock, LockStateDir(config.state_dir));
  if (flags.Has("promote")) return PrintNotes(Promote(config, flags.Has("force")));
  MUSTER_ASSIGN(const std::optional<pb::Membership> membership, replication::LoadMembership(config));
  if (membership && (flags.Has("restore") || flags.Has("repair"))) {
    return Error{ErrorCode::kConflict, "this scheduler is one of several, whose stores must stay alike",
                 "run `muster admin standby remove` first or, if none leads, `muster admin promote`"};
  }
  DiskGuard disk(config.state_dir, config.disk_reserve_mib);
  disk.MakeRoom();
  if (flags.Has("restore")) return PrintOutcome(Restore(config, order));
  if (flags.Has("verify")) {
    pb::CheckDataRequest request;
    request.set_repair(flags.Has("repair"));
    request.set_backup_dir(flags.Value("repair"));
    return PrintOutcome(CheckStopped(config, request));
  }
  // A member whose store is behind catches up, or gets a new one.
  if (!membership) MUSTER_TRY(CheckMayRunAlone(config));
  MUSTER_TRY(MakeDirs(config.LogsDir()));
  MUSTER_TRY(blobs::BlobStore::Prepare(config.BlobsDir()));
  return membership ? RunMember(config, *membership, disk, start) : ServeAlone(config, disk, start);
}

}  // namespace
}  // namespace muster::scheduler

int main(int argc, char** argv) {
  return muster::DaemonMain(
      {"muster-scheduler",
       "Keeps a cluster's jobs and nodes, and starts each job's replicas together.",
       "/etc/muster/scheduler.yaml",
       muster::scheduler::Run,
       {{.name = "restore",
         .value = "DIR",
         .help = "Only restore the newest backup in DIR; for `muster admin restore`"},
        {.name = "number", .value = "N", .help = "With --restore: that backup instead"},
        {.name = "passphrase", .help = "With --restore: read the backup's passphrase from stdin"},
        {.name = "verify", .help = "Only check what is stored; for `muster admin check`"},
        {.name = "repair",
         .value = "DIR",
         .help = "With --verify: also repair it, from the backups in DIR unless that is empty"},
        {.name = "join", .help = "Only accept the invitation on stdin; for `muster admin standby join`"},
        {.name = "member",
         .help = "Only say whether this host is a member; for `muster admin standby leave`"},
        {.name = "leave", .help = "Only stop being a member; for `muster admin standby leave`"},
        {.name = "promote", .help = "Only say what going on alone would risk; for `muster admin promote`"},
        {.name = "force", .help = "With --promote: also prepare to go on alone"},
        {.name = "etcd", .help = "Run this host's member of etcd instead"}}},
      argc, argv);
}
