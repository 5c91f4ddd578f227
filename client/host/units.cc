#include "client/host/units.h"

#include <filesystem>

#include "client/host/programs.h"
#include "client/host/run.h"
#include "client/host/shipped.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"

namespace muster::host {
namespace {

constexpr std::string_view kOwnUnit =
    "# Muster writes this file anew. Put changes beside it, with `systemctl edit`.\n";

std::string FileName(const std::string& unit) { return unit.ends_with(".timer") ? unit : unit + ".service"; }

std::string UnitPath(const std::string& unit) { return "/etc/systemd/system/" + FileName(unit); }

std::string UnitText(const std::string& unit) {
  const auto text = ReadFile(UnitPath(unit), size_t{1} << 20);
  return text.ok() ? *text : "";
}

Status ReloadUnits() {
  if (HasSystemd()) MUSTER_TRY(RunTool({"systemctl", "daemon-reload"}));
  return {};
}

// The link of a program that has been replaced ends in " (deleted)".
bool RunsPresentProgram(const std::string& unit, const std::string& programs_dir) {
  std::error_code ignored;
  return UnitProperty(unit, "ActiveState") == "active" &&
         std::filesystem::read_symlink("/proc/" + UnitProperty(unit, "MainPID") + "/exe", ignored) ==
             std::filesystem::canonical(Resolve(programs_dir, unit), ignored);
}

}  // namespace

bool HasSystemd() { return IsDirectory("/run/systemd/system"); }

Result<bool> InstallUnit(const std::string& unit, const std::string& programs_dir) {
  const std::string present = UnitText(unit);
  // An administrator's own, or a mask.
  if (Exists(UnitPath(unit)) && !present.starts_with(kOwnUnit)) return false;
  const std::string wanted = HasPackage()
                                 ? ""
                                 : std::string(kOwnUnit) + ReplaceAll(Shipped(FileName(unit)), "=/usr/bin/",
                                                                      "=" + programs_dir + "/");
  if (present == wanted) return false;
  MUSTER_TRY(wanted.empty() ? RemoveTree(UnitPath(unit)) : ReplaceFile(UnitPath(unit), wanted, 0644));
  MUSTER_TRY(ReloadUnits());
  return true;
}

Status RemoveUnit(const std::string& unit) {
  if (!UnitText(unit).starts_with(kOwnUnit)) return {};
  MUSTER_TRY(RemoveTree(UnitPath(unit)));
  return ReloadUnits();
}

Result<bool> StartUnit(const std::string& unit, const std::string& programs_dir, bool restart) {
  // The link may still lead to a unit that has gone.
  const bool enable = restart || UnitProperty(unit, "UnitFileState") != "enabled";
  if (enable) MUSTER_TRY(RunTool({"systemctl", "reenable", unit}));
  if (!restart && RunsPresentProgram(unit, programs_dir)) return enable;
  const auto restarted = RunTool({"systemctl", "restart", unit});
  if (restarted.ok()) return true;
  const std::string status = UnitProperty(unit, "StatusText");
  return Error{ErrorCode::kFailed,
               status.empty() ? restarted.error().message : unit + " did not start: " + status,
               Format("`journalctl -u {}` has its log", unit)};
}

std::string UnitProperty(const std::string& unit, const std::string& name) {
  const auto value = RunTool({"systemctl", "show", "--value", "--property", name, unit});
  return value.ok() ? *value : "";
}

}  // namespace muster::host
