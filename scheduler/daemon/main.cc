#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/timestamps.h"
#include "common/base/version.h"
#include "common/daemon/daemon.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "common/proto/json.h"
#include "scheduler/api/router.h"
#include "scheduler/auth/server_tls.h"
#include "scheduler/config/config.h"
#include "scheduler/daemon/scheduler.h"
#include "scheduler/gateway/gateway.h"
#include "scheduler/recovery/restore.h"
#include "scheduler/recovery/stamps.h"

namespace muster::scheduler {
namespace {

Status Serve(Config config, store::Store& store, DiskGuard& disk, const net::Credential& credential,
             const DaemonStart& start) {
  MUSTER_ASSIGN(core::Snapshot snapshot, LoadSnapshot(store, WallMicros(), config.core.rules.half_life));
  net::EventLoop loop;
  MUSTER_ASSIGN(const auto tls, ServerTls::Make(loop, config, credential));
  Engine engine(loop, store, disk, config.core, std::move(snapshot));
  const Stamper stamper(loop, engine, config);
  Scheduler scheduler(loop, engine, config, credential);
  MUSTER_TRY(scheduler.Resume());
  Router router(scheduler.api,
                {scheduler.agents, scheduler.log_intake, scheduler.unsent_files, scheduler.step_io});
  Urls& urls = scheduler.urls;

  net::HttpServer http(loop, router);
  MUSTER_ASSIGN(const uint16_t port, http.ListenTls(config.listen, tls->context()));
  // By default it listens on all addresses. A host may have no IPv6.
  if (!config.written.contains("listen")) (void)http.ListenTls({"::", port}, tls->context(), true);
  urls.api = net::HostPort{config.listen.host, port}.Url();
  const bool listens_everywhere = config.listen.host == "0.0.0.0" || config.listen.host == "::";
  urls.console = listens_everywhere ? net::HostPort{net::OwnAddress(), port}.Url() : urls.api;
  if (!config.tls.names.empty()) urls.console = net::HostPort{config.tls.names[0], port}.Url();
  if (!config.console_url.empty()) urls.console = config.console_url;
  Gateway gateway(loop, tls->context(), {config.listen.host, port}, scheduler.access,
                  std::get<StepServices>(scheduler.api));
  std::get<PortServices>(scheduler.api).open = std::bind_front(&Gateway::Open, &gateway);
  MUSTER_TRY(MakeDirs(DirName(config.socket), 0755));
  MUSTER_TRY(http.ListenUnix(config.socket, config.access.single_user ? 0600 : 0666));

  log::Info("muster-scheduler {} serves cluster {} on {} and {}", kVersion, engine.uncommitted().cluster.id(),
            urls.api, config.socket);
  start.ready();
  systemd::ReportStatus("serving on " + urls.api);
  systemd::ReportReady();
  const systemd::Watchdog watchdog(loop);
  loop.RunUntilSignalled();
  // All that anybody has heard of is on disk, so there is little to wind down.
  scheduler.utilization.Save();
  log::Info("stopped; jobs run on");
  std::_Exit(0);
}

// Left to the first job, it would be that user's, who could then swap others' directories in it.
void MakeFilesDir(const Config& config) {
  const std::string& dir = config.core.files_dir;
  const auto holds = [&](const std::string& shared) { return IsWithin(dir, shared); };
  if (config.access.single_user || Exists(dir) || std::ranges::none_of(config.core.shared_paths, holds))
    return;
  if (mkdir(dir.c_str(), 0700) != 0 || chmod(dir.c_str(), 01777) != 0) {
    log::Warn("{}; make it with mode 1777", SystemError("cannot make the files_dir " + dir).message);
  }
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
  MUSTER_ASSIGN(const Fd lock, LockStateDir(config.state_dir));
  DiskGuard disk(config.state_dir, config.disk_reserve_mib);
  disk.MakeRoom();
  if (flags.Has("restore")) return PrintOutcome(Restore(config, order));
  if (flags.Has("verify")) {
    pb::CheckDataRequest request;
    request.set_repair(flags.Has("repair"));
    request.set_backup_dir(flags.Value("repair"));
    return PrintOutcome(CheckStopped(config, request));
  }
  MUSTER_TRY(CheckStoreIsCurrent(config));
  MUSTER_TRY(MakeDirs(config.LogsDir()));
  MUSTER_TRY(blobs::BlobStore::Prepare(config.BlobsDir()));
  MakeFilesDir(config);
  MUSTER_ASSIGN(store::Store store, store::Store::Open(config.StoreDir(), config.key_dir,
                                                       {.release = std::string(kVersion),
                                                        .backup_dir = config.state_dir + "/before-upgrade"}));
  MUSTER_ASSIGN(const net::Credential authority, LoadAuthority(store));
  MUSTER_TRY(ReplaceFile(config.state_dir + "/ca.pem", authority.certificate, 0644));
  MUSTER_TRY(WriteStamps(config, store.position()));
  return Serve(config, store, disk, authority, start);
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
         .help = "With --verify: also repair it, from the backups in DIR unless that is empty"}}},
      argc, argv);
}
