#include "client/host/setup.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "apiclient/client.h"
#include "client/host/install.h"
#include "client/host/programs.h"
#include "client/host/run.h"
#include "client/host/shipped.h"
#include "client/host/units.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/daemon/systemd.h"
#include "common/os/process.h"

namespace muster::host {
namespace {

constexpr const char* kAgentUnit = "muster-agent";
constexpr const char* kJobsUnit = "muster-jobs";
constexpr Millis kConnectTimeout = std::chrono::seconds(30);

Result<ConfigText> ConfigureScheduler(const SchedulerSetup& setup) {
  MUSTER_ASSIGN(ConfigText config, ConfigText::Load(kSchedulerConfig, Shipped("scheduler.yaml")));
  std::vector<std::string> admins = config.Get("admins");
  std::vector<std::string> more = setup.admins;
  // Under sudo, `muster node add` would have neither their keys nor their SSH configuration.
  if (const std::string caller = GetEnv("SUDO_USER");
      config.is_new() && !caller.empty() && caller != "root") {
    more.insert(more.begin(), caller);
  }
  for (const std::string& admin : more) {
    if (std::ranges::count(admins, admin) == 0) admins.push_back(admin);
  }
  MUSTER_TRY(config.SetList("admins", admins));
  if (!setup.listen.empty()) MUSTER_TRY(config.Set("listen", setup.listen));
  if (!setup.shared_paths.empty()) MUSTER_TRY(config.SetList("shared_paths", setup.shared_paths));
  if (!setup.submit_hosts.empty()) MUSTER_TRY(config.SetList("submit_hosts", setup.submit_hosts));
  return config;
}

Status JoinOwnCluster(client::Client& client, pb::HostSetup& done) {
  pb::CreateTokenRequest request;
  request.set_join(true);
  request.set_ttl_s(60);
  request.set_note("admin init");
  MUSTER_ASSIGN(const pb::Token token, client.Call<pb::Token>("CreateToken", request));
  MUSTER_ASSIGN(const ConfigText config, ConfigText::Load(kAgentConfig, ""));
  MUSTER_ASSIGN(const pb::HostSetup node,
                JoinCluster({.scheduler = config.Get("scheduler").empty() ? done.scheduler() : "",
                             .token = token.token()}));
  done.set_node(node.node());
  done.set_changed(done.changed() || node.changed());
  return {};
}

// As nodeagent/enrol/membership.h describes it.
void ReadMembership(const std::string& output, pb::HostSetup& done) {
  const auto lines = Split(output, '\n');
  auto words = Split(lines[0], ' ');
  words.resize(3);
  done.set_node(std::string(words[0]));
  done.set_cluster_id(std::string(words[1]));
  done.set_changed(!words[2].empty());
  if (lines.size() > 1) done.add_notes(std::string(lines[1]));
}

bool IsConnected() { return UnitProperty(kAgentUnit, "StatusText").starts_with(systemd::kConnected); }

Status AwaitConnected() {
  const Millis deadline = net::MonotonicNow() + kConnectTimeout;
  while (!IsConnected()) {
    if (net::MonotonicNow() > deadline) {
      return Error{ErrorCode::kUnavailable,
                   "the agent runs, but says: " + UnitProperty(kAgentUnit, "StatusText"),
                   "`journalctl -u muster-agent` has its log"};
    }
    std::this_thread::sleep_for(Millis(50));
  }
  return {};
}

}  // namespace

Result<net::HostPort> PublicAddress(const std::string& url) {
  MUSTER_ASSIGN(net::HostPort address, net::ParseHostPort(url));
  if (address.host == "0.0.0.0" || address.host == "::") address.host = net::OwnAddress();
  return address;
}

Result<pb::HostSetup> InitScheduler(const SchedulerSetup& setup) {
  MUSTER_TRY(BeginSetup());
  MUSTER_ASSIGN(const ConfigText config, ConfigureScheduler(setup));
  MUSTER_TRY(TryOut(config, kSchedulerUnit, "--check"));
  pb::HostSetup done;
  MUSTER_ASSIGN(const bool made, MakeSchedulerUser());
  done.set_changed(made);
  MUSTER_ASSIGN(const std::string programs, Install(config, SchedulerUnits(), done));
  if (!done.started()) return done;
  MUSTER_ASSIGN(const bool restarted, StartUnit(kSchedulerUnit, programs, done.changed()));
  done.set_changed(restarted);

  client::Client client(
      {.socket = config.Get("socket").empty() ? client::kSystemSocket : config.Get("socket")[0]});
  MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
  MUSTER_ASSIGN(const net::HostPort address, PublicAddress(cluster.url()));
  done.set_cluster_id(cluster.id());
  done.set_scheduler(address.Text());
  // An agent that is here already gets the same release.
  if (setup.node || UnitProperty(kAgentUnit, "ActiveState") == "active") {
    if (Status joined = JoinOwnCluster(client, done); !joined.ok())
      return joined.error().At("the scheduler runs, but this host's agent does not");
  }
  return done;
}

Result<std::string> RunInPlaceOfScheduler(const std::vector<std::string>& options, const std::string& input) {
  MUSTER_TRY(BeginSetup());
  // It may be failing again and again, and holds the lock each time.
  const std::string state = UnitProperty(kSchedulerUnit, "ActiveState");
  const bool was_wanted = state == "active" || state == "activating";
  if (was_wanted) MUSTER_TRY(RunTool({"systemctl", "stop", kSchedulerUnit}));
  auto outcome = RunDaemon(kSchedulerUnit, options, input);
  if (was_wanted) (void)RunTool({"systemctl", "start", kSchedulerUnit});
  return outcome;
}

Result<pb::HostSetup> RestoreScheduler(const std::vector<std::string>& options, const std::string& input,
                                       const std::string& saved_config, std::string& outcome) {
  MUSTER_TRY(BeginSetup());
  MUSTER_ASSIGN(const std::string saved,
                saved_config.empty() ? Shipped("scheduler.yaml") : ReadFile(saved_config, size_t{1} << 20));
  MUSTER_ASSIGN(ConfigText config, ConfigText::Load(kSchedulerConfig, saved));
  std::vector<std::string> notes;
  if (!saved_config.empty() && config.text() != saved)
    notes.push_back(Format("{} stays as it is; the backup's is {}", kSchedulerConfig, saved_config));
  MUSTER_ASSIGN(const std::string lacking,
                config.is_new() ? AdaptListen(config, net::OwnAddress()) : std::string());
  if (!lacking.empty())
    notes.push_back(Format("this host does not have the address {}, so `listen` has been changed", lacking));
  MUSTER_TRY(TryOut(config, kSchedulerUnit, "--check"));
  MUSTER_TRY(MakeSchedulerUser());
  pb::HostSetup installed;
  MUSTER_TRY(Install(config, SchedulerUnits(), installed));
  MUSTER_ASSIGN(outcome, RunInPlaceOfScheduler(options, input));
  MUSTER_ASSIGN(pb::HostSetup done, InitScheduler({}));
  for (const std::string& note : notes) done.add_notes(note);
  return done;
}

Result<pb::HostSetup> JoinCluster(const NodeSetup& setup) {
  MUSTER_TRY(BeginSetup());
  MUSTER_ASSIGN(ConfigText config, ConfigText::Load(kAgentConfig, Shipped("agent.yaml")));
  if (setup.scheduler.empty() && config.is_new()) {
    return Invalid("this host is no node yet, and no scheduler is named",
                   "add it with `muster node add`, or run `muster node join ADDR --token-file FILE` on it");
  }
  if (!setup.scheduler.empty()) MUSTER_TRY(config.Set("scheduler", setup.scheduler));
  if (!setup.name.empty()) MUSTER_TRY(config.Set("name", setup.name));
  if (!setup.address.empty()) MUSTER_TRY(config.Set("address", setup.address));
  if (setup.submit_only) MUSTER_TRY(config.Set("cpus", "0"));
  MUSTER_ASSIGN(const std::string membership, TryOut(config, kAgentUnit, "--join", setup.token));
  pb::HostSetup done;
  ReadMembership(membership, done);
  done.set_scheduler(Join(config.Get("scheduler"), ""));
  // So that the host can be renamed.
  MUSTER_TRY(config.Set("name", done.node()));
  MUSTER_ASSIGN(const std::string programs, Install(config, {kJobsUnit, kAgentUnit}, done));
  if (!done.started()) return done;
  MUSTER_ASSIGN(const bool restarted, StartUnit(kAgentUnit, programs, done.changed() || !IsConnected()));
  done.set_changed(restarted);
  MUSTER_TRY(AwaitConnected());
  return done;
}

Result<pb::HostSetup> LeaveCluster(bool dry_run) {
  MUSTER_TRY(BeginSetup());
  const bool runs = !dry_run && UnitProperty(kAgentUnit, "LoadState") == "loaded";
  if (runs) MUSTER_TRY(RunTool({"systemctl", "stop", kAgentUnit}));
  const auto membership = RunDaemon(kAgentUnit, dry_run ? std::vector<std::string>{"--leave", "--check"}
                                                        : std::vector<std::string>{"--leave"});
  if (!membership.ok() && runs) (void)RunTool({"systemctl", "start", kAgentUnit});
  MUSTER_TRY(membership);
  pb::HostSetup done;
  ReadMembership(*membership, done);
  done.set_version(std::string(kVersion));
  if (dry_run) return done;

  done.set_changed(!done.node().empty() || Exists(kAgentConfig));
  if (runs) MUSTER_TRY(RunTool({"systemctl", "disable", kAgentUnit}));
  if (UnitProperty(kJobsUnit, "ActiveState") == "active") {
    MUSTER_TRY(RunTool({"systemctl", "kill", "--kill-who=main", "--signal=USR1", kJobsUnit}));
  }
  for (const char* unit : {kAgentUnit, kJobsUnit}) MUSTER_TRY(RemoveUnit(unit));
  MUSTER_TRY(RemoveTree(kAgentConfig));
  if (Exists(kSchedulerConfig)) return done;
  for (const char* dir : {"/etc/muster", "/var/lib/muster", "/run/muster"}) rmdir(dir);
  if (HasPackage()) done.add_notes("its package stays; `apt purge muster` removes that");
  MUSTER_TRY(RemovePrograms());
  return done;
}

}  // namespace muster::host
