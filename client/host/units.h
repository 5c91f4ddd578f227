// Manages Muster's systemd units on this host. `unit` is a name without ".service", such as "muster-agent",
// or a timer's whole name.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::host {

bool HasSystemd();

// Writes the unit's file in /etc/systemd/system. If the package is installed, removes that file instead,
// since it would hide the package's. Leaves an administrator's own file alone. Returns whether anything
// changed.
Result<bool> InstallUnit(const std::string& unit, const std::string& programs_dir);
// Removes the unit's file, if InstallUnit wrote it.
Status RemoveUnit(const std::string& unit);

// Enables the unit. Also restarts it if `restart` is true or it is not running the executable that is now in
// `programs_dir`. Returns whether anything was done.
Result<bool> StartUnit(const std::string& unit, const std::string& programs_dir, bool restart);
// A property from `systemctl show`. Empty if that command fails.
std::string UnitProperty(const std::string& unit, const std::string& name);

}  // namespace muster::host
