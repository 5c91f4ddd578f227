#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "common/daemon/daemon.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"
#include "nodeagent/contract/pmi_contract.h"
#include "nodeagent/contract/stager_fds.h"
#include "nodeagent/daemon/agent.h"
#include "nodeagent/enrol/membership.h"
#include "nodeagent/pmi/pmi_server.h"
#include "nodeagent/stage/stager.h"
#include "nodeagent/upkeep/ssh_access.h"

namespace muster::agent {
namespace {

// RDMA locks its buffers in memory. Jobs inherit the limit.
void RaiseMemoryLock() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) == 0) return;
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
}

// Root's jobs are other users', who must be able to reach their own directories.
Status MakeStateDirs(const Config& config) {
  const mode_t mode = geteuid() == 0 ? 0711 : 0700;
  MUSTER_TRY(MakeDirs(DirName(config.state_dir), 0755));
  for (const std::string& dir :
       {config.state_dir, config.state_dir + "/replicas", config.state_dir + "/kept", config.cache_dir}) {
    MUSTER_TRY(MakeDirs(dir, mode));
    if (geteuid() == 0 && chmod(dir.c_str(), mode) != 0) return SystemError("cannot set the mode of " + dir);
  }
  return {};
}

// A cluster within one machine has made-up names, which no name server need be asked about.
std::vector<std::string> ResolveOwnName(const Config& config) {
  const std::string& address = config.address.empty() ? config.schedulers[0].host : config.address;
  if (net::IsLoopback(address)) return {};
  return net::AddressesOf(config.name, std::chrono::seconds(2));
}

// PAM shows the output to the user.
Status CheckLogin(const Config& config) {
  if (MayLogIn(config, GetEnv("PAM_USER"))) return {};
  (void)WriteAll(STDOUT_FILENO,
                 Format("You have no job on {}. `muster alloc` gets you one, and `muster shell` enters it.\n",
                        config.name));
  std::_Exit(kLoginRefused);
}

Status Run(const DaemonStart& start) {
  MUSTER_ASSIGN(const Config config, ReadConfig(start.config_paths, start.flags.Has("jobs-unit")));
  if (start.flags.Has(kLoginFlag)) return CheckLogin(config);
  if (start.flags.Has("leave") && !start.check_only) MUSTER_TRY(SetUpSshAccess(false, start.config_paths));
  if (start.flags.Has("leave")) return Leave(config, start.check_only);

  Replicas::NodeContext node_context{.dir = config.state_dir + "/replicas",
                                     .cache_dir = config.cache_dir,
                                     .cache_limit_mib = config.cache_limit_mib,
                                     .blob_socket = BlobSocket(config),
                                     .scheduler = config.schedulers[0].Text(),
                                     .account = LookUpAccount(geteuid()),
                                     .allow_root = config.allow_root,
                                     .ports = config.ports,
                                     .disk_reserve_mib = config.disk_reserve_mib,

                                     .site = config.site};

  if (start.check_only) return {};
  MUSTER_TRY(MakeStateDirs(config));
  if (start.flags.Has("join")) return JoinFromStdin(config);
  MUSTER_ASSIGN(const Fd lock, LockStateDir(config.state_dir));
  MUSTER_TRY(SetUpSshAccess(config.limits_ssh, start.config_paths));
  RaiseMemoryLock();
  MUSTER_ASSIGN(node_context.cgroups, cgroups::FindRoot(config.cgroups, start.flags.Value("jobs-unit")));

  MUSTER_ASSIGN(const std::string supervisor, SiblingProgram("muster-supervisor"));
  node_context.programs_dir = DirName(supervisor);
  MUSTER_ASSIGN(node_context.boot_id, BootId());
  MUSTER_ASSIGN(const Identity identity, LoadOrJoin(config));
  MUSTER_ASSIGN(const net::TlsContext tls, MakeTls(identity));
  // A supervisor's end shows on its socket, whichever agent started it, so the kernel may reap it.
  std::signal(SIGCHLD, SIG_IGN);

  // Never destroyed: threads that outlive the loop use them.
  static auto& loop = *new net::EventLoop();
  static auto& agent = *new Agent(
      loop, {config,
             identity,
             node_context,
             {std::make_shared<net::TlsContext>(tls), std::make_shared<net::HostPort>(config.schedulers[0])},
             start.ready,
             ResolveOwnName(config)});
  MUSTER_TRY(agent.Start());
  // Even without the scheduler, whose outage must not hold up this host's boot.
  systemd::ReportReady();
  const systemd::Watchdog watchdog(loop);
  loop.RunUntilSignalled();
  log::Info("stopped; jobs run on");
  std::_Exit(0);
}

}  // namespace
}  // namespace muster::agent

int main(int argc, char** argv) {
  if (argc == 3 && argv[1] == muster::supervisor::kStageFlag) return muster::stage::StagerMain();
  if (argc == 2 && argv[1] == muster::supervisor::kPmiFlag) return muster::pmi::ServerMain();
  if (argc == 2 && argv[1] == muster::agent::kGpuHelperFlag) return muster::agent::GpuHelperMain();
  return muster::DaemonMain(
      {"muster-agent",
       "Runs a cluster's jobs on this host.",
       "/etc/muster/agent.yaml",
       muster::agent::Run,
       {{.name = "jobs-unit",
         .value = "UNIT",
         .help = "The systemd unit, in this one's slice, in which jobs are to live"},
        {.name = muster::agent::kLoginFlag,
         .help = "Only check whether $PAM_USER may log in; for `ssh_access`"},
        {.name = "join", .help = "Only join, with a token from stdin; for `muster node join`"},
        {.name = "leave", .help = "Only delete the node's identity and caches; for `muster node leave`"}}},
      argc, argv);
}
