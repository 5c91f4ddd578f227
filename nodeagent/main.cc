#include <unistd.h>

#include <csignal>

#include "common/daemon.h"
#include "common/log.h"
#include "nodeagent/agent.h"

namespace muster::agent {
namespace {

Status Run(const DaemonStart& start) {
  MUSTER_ASSIGN(const Config config, ReadConfig(start.config_paths));
  MUSTER_ASSIGN(const pb::Inventory inventory, TakeInventory(config.name, config.offer, ListGpus()));
  if (start.check_only) return {};
  MUSTER_ASSIGN(const Fd lock, LockStateDir(config.state_dir));
  Replicas::Site site{.dir = config.state_dir + "/replicas",
                      .cache_dir = config.cache_dir,
                      .account = LookUpAccount(geteuid()),
                      .ports = config.ports,
                      .disk_reserve_mib = config.disk_reserve_mib};
  MUSTER_ASSIGN(site.supervisor_program, SiblingProgram("muster-supervisor"));
  MUSTER_ASSIGN(site.boot_id, BootId());
  MUSTER_ASSIGN(const Identity identity, LoadOrJoin(config));
  MUSTER_ASSIGN(const net::TlsContext tls, MakeTls(identity));
  // A supervisor's end shows on its socket, whichever agent started it, so the kernel may reap it.
  std::signal(SIGCHLD, SIG_IGN);

  net::EventLoop loop;
  Agent agent(loop, {config, identity, inventory, site, {tls, config.scheduler}, start.ready});
  MUSTER_TRY(agent.Start());
  loop.RunUntilSignalled();
  log::Info("stopped; jobs run on");
  std::_Exit(0);
}

}  // namespace
}  // namespace muster::agent

int main(int argc, char** argv) {
  return muster::DaemonMain(
      {"muster-agent", "Runs a cluster's jobs on this host.", "/etc/muster/agent.yaml", muster::agent::Run},
      argc, argv);
}
