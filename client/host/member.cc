#include "client/host/member.h"

#include <algorithm>

#include "client/host/install.h"
#include "client/host/programs.h"
#include "client/host/run.h"
#include "client/host/setup.h"
#include "client/host/shipped.h"
#include "client/host/units.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/base/version.h"
#include "common/daemon/member_mark.h"
#include "common/os/process.h"
#include "common/proto/json.h"

namespace muster::host {
namespace {

constexpr const char* kEtcdUnit = "muster-etcd";

// Returns whether it was missing.
Result<bool> InstallEtcd() {
  if (FindProgram("etcd", kDefaultPath, "/").ok()) return false;
  const auto install = []() -> Status {
    // The package would start an etcd of its own, which any local user could fill.
    if (HasSystemd()) MUSTER_TRY(RunTool({"systemctl", "mask", "etcd.service"}));
    (void)RunTool({"apt-get", "-qq", "update"});
    MUSTER_TRY(RunTool({"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o",
                        "DPkg::Lock::Timeout=120", "install", "--no-install-recommends", "etcd-server"}));
    return {};
  };
  if (const Status installed = install(); !installed.ok()) {
    return Error{ErrorCode::kFailed, "it lacks etcd, which cannot be installed: " + installed.error().message,
                 "put etcd 3.4 or newer in /usr/bin or /usr/local/bin there"};
  }
  return true;
}

Status StopUnit(const std::string& unit, const char* how) {
  if (UnitProperty(unit, "LoadState") != "loaded") return {};
  MUSTER_TRY(RunTool({"systemctl", how, "--now", unit}));
  // An etcd whose peers have gone may have to be killed, which would leave the host marked as degraded.
  (void)RunTool({"systemctl", "reset-failed", unit});
  return {};
}

Result<pb::HostSetup> Parsed(const Result<std::string>& output) {
  MUSTER_TRY(output);
  pb::HostSetup setup;
  MUSTER_TRY(FromJson(*output, setup));
  return setup;
}

}  // namespace

Result<pb::HostSetup> PrepareMember(const std::string& leader) {
  MUSTER_TRY(BeginSetup());
  pb::HostSetup done;
  MUSTER_ASSIGN(*done.mutable_address(), net::AddressToward(leader));
  MUSTER_ASSIGN(const Programs programs, InstallPrograms());
  MUSTER_ASSIGN(const bool has_installed, InstallEtcd());
  done.set_changed(programs.changed || has_installed);
  done.set_node(std::string(Split(HostName(), '.')[0]));
  done.set_version(std::string(kVersion));
  done.set_clock_s(WallMicros() / 1'000'000);
  return done;
}

Result<pb::HostSetup> JoinMembers(const pb::Invitation& invitation) {
  MUSTER_TRY(BeginSetup());
  const pb::Membership& membership = invitation.membership();
  const auto own = std::ranges::find(membership.members(), membership.own_name(), &pb::Member::name);
  if (own == membership.members().end())
    return Invalid("this is not an invitation",
                   "give one of those that `muster admin standby invite` prints");
  MUSTER_ASSIGN(const std::string sent, NormalizeTextFile(invitation.configuration()));
  MUSTER_ASSIGN(ConfigText config,
                ConfigText::Load(kSchedulerConfig, sent.empty() ? Shipped("scheduler.yaml") : sent));
  if (config.is_new()) MUSTER_TRY(AdaptListen(config, own->address()));
  MUSTER_TRY(TryOut(config, kSchedulerUnit, "--check"));
  MUSTER_TRY(InstallEtcd());
  MUSTER_TRY(MakeSchedulerUser());
  std::vector<std::string> units = own->witness() ? std::vector<std::string>() : SchedulerUnits();
  units.emplace_back(kEtcdUnit);
  pb::HostSetup done;
  MUSTER_ASSIGN(const std::string programs, Install(config, units, done));
  const bool had_etcd = UnitProperty(kEtcdUnit, "ActiveState") == "active";
  MUSTER_TRY(StopUnit(kEtcdUnit, "stop"));
  const std::string json = ToJson(invitation, JsonStyle::kOneLine);
  const auto joined = Parsed(membership.founder() == own->name() ? RunDaemon(kSchedulerUnit, {"--join"}, json)
                                                                 : RunInPlaceOfScheduler({"--join"}, json));
  if (!joined.ok() && had_etcd) (void)RunTool({"systemctl", "start", kEtcdUnit});
  MUSTER_TRY(joined);
  MUSTER_TRY(WriteFile(MemberMark(kSchedulerConfig), kMemberMarkText));
  done.MergeFrom(*joined);
  done.set_changed(true);
  done.set_cluster_id(membership.cluster_id());
  if (!done.started()) {
    done.add_notes("that is `muster-scheduler --etcd`, and on a scheduler also `muster-scheduler`");
    return done;
  }
  MUSTER_TRY(StartUnit(kEtcdUnit, programs, true));
  if (own->witness()) MUSTER_TRY(StopUnit(kSchedulerUnit, "disable"));
  if (!own->witness()) MUSTER_TRY(StartUnit(kSchedulerUnit, programs, membership.founder() == own->name()));
  return done;
}

Result<pb::HostSetup> LeaveMembers() {
  MUSTER_TRY(BeginSetup());
  MUSTER_ASSIGN(const pb::HostSetup member, Parsed(RunDaemon(kSchedulerUnit, {"--member"})));
  const bool had_etcd = UnitProperty(kEtcdUnit, "UnitFileState") == "enabled";
  std::vector<std::string> units = member.node().empty() ? std::vector<std::string>() : SchedulerUnits();
  units.emplace_back(kEtcdUnit);
  for (const std::string& unit : units) MUSTER_TRY(StopUnit(unit, "disable"));
  MUSTER_ASSIGN(pb::HostSetup done, Parsed(RunDaemon(kSchedulerUnit, {"--leave"})));
  for (const std::string& unit : units) MUSTER_TRY(RemoveUnit(unit));
  MUSTER_TRY(RemoveTree(MemberMark(kSchedulerConfig)));
  done.set_changed(had_etcd || !member.node().empty());
  if (member.node().empty()) return done;
  // Commands on this host would go to its socket before that of its agent.
  MUSTER_TRY(RemoveTree("/run/muster/scheduler.sock"));
  MUSTER_TRY(RemoveTree(kSchedulerConfig));
  return done;
}

}  // namespace muster::host
