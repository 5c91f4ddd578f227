#include "client/host/install.h"

#include <sys/stat.h>
#include <unistd.h>

#include "client/host/programs.h"
#include "client/host/run.h"
#include "client/host/units.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/net/address.h"
#include "common/os/process.h"

namespace muster::host {
namespace {

constexpr const char* kSchedulerUser = "_muster";

// The scheduler's configuration may hold webhooks' addresses and passwords, so only its service may read it.
Status KeepConfigPrivate() {
  MUSTER_ASSIGN(const Account account, FindAccount(kSchedulerUser));
  if (chown(kSchedulerConfig, -1, account.gid) != 0 || chmod(kSchedulerConfig, 0640) != 0)
    return SystemError(Format("cannot protect {}", kSchedulerConfig));
  return {};
}

}  // namespace

std::vector<std::string> SchedulerUnits() { return {"muster-backup", "muster-backup.timer", kSchedulerUnit}; }

Status BeginSetup() {
  if (geteuid() != 0) {
    return Error{ErrorCode::kDenied, "this sets up the host's services, which takes root",
                 "run it with sudo, or try Muster without root: `muster up`"};
  }
  // Whatever root's own is, users must be able to run the programs.
  umask(022);
  return CheckPrograms();
}

Result<std::string> TryOut(const ConfigText& config, const std::string& program, const std::string& option,
                           const std::string& input) {
  if (!config.changed()) return RunDaemon(program, {option, "--config", config.path()}, input);
  const std::string draft = Format("/run/muster-draft-{}.yaml", getpid());
  MUSTER_TRY(WriteFile(draft, config.text()));
  auto output = RunDaemon(program, {option, "--config", draft}, input);
  unlink(draft.c_str());
  if (output.ok()) return output;
  return Error{output.error().code, ReplaceAll(output.error().message, draft, config.path()),
               output.error().hint};
}

Result<std::string> Install(const ConfigText& config, const std::vector<std::string>& units,
                            pb::HostSetup& done) {
  MUSTER_ASSIGN(const Programs programs, InstallPrograms());
  bool changed = programs.changed || config.changed();
  MUSTER_TRY(MakeDirs(DirName(config.path()), 0755));
  const bool is_private = config.path() == kSchedulerConfig;
  if (config.changed()) MUSTER_TRY(ReplaceFile(config.path(), config.text(), is_private ? 0600 : 0644));
  if (is_private) MUSTER_TRY(KeepConfigPrivate());
  done.set_started(HasSystemd());
  for (const std::string& unit : done.started() ? units : std::vector<std::string>()) {
    MUSTER_ASSIGN(const bool written, InstallUnit(unit, programs.dir));
    changed |= written;
  }
  done.set_changed(done.changed() || changed);
  done.set_version(std::string(kVersion));
  if (!done.started())
    done.add_notes(
        Format("this host runs no systemd: have its own init start {}/{}", programs.dir, units.back()));
  return programs.dir;
}

Result<bool> MakeSchedulerUser() {
  const bool is_new = !FindAccount(kSchedulerUser).ok();
  if (is_new) {
    MUSTER_TRY(
        RunTool({"useradd", "--system", "--user-group", "--no-create-home", "--home-dir", "/nonexistent",
                 "--shell", "/usr/sbin/nologin", "--comment", "Muster scheduler", kSchedulerUser}));
  }
  MUSTER_ASSIGN(const Account account, FindAccount(kSchedulerUser));
  bool changed = is_new;
  for (const std::string dir : {"/var/backups/muster", "/var/lib/muster/scheduler"}) {
    if (Exists(dir)) continue;
    MUSTER_TRY(MakeDirs(DirName(dir), 0755));
    MUSTER_TRY(MakeDirs(dir, 0700));
    if (chown(dir.c_str(), account.uid, account.gid) != 0) return SystemError("cannot hand over " + dir);
    changed = true;
  }
  return changed;
}

Result<std::string> AdaptListen(ConfigText& config, const std::string& own_address) {
  const auto listen = net::ParseHostPort(Join(config.Get("listen"), ""));
  if (!listen.ok() || listen->host == "0.0.0.0" || listen->host == "::" ||
      net::InterfaceOf(listen->host).ok())
    return std::string();
  MUSTER_TRY(config.Set("listen", net::HostPort{own_address, listen->port}.Text()));
  return listen->host;
}

}  // namespace muster::host
