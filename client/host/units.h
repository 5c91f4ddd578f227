// Muster's systemd units on this host, named as in "muster-agent".
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::host {

bool HasSystemd();

// With the package, it takes away a unit that would hide the package's. Returns whether anything changed.
Result<bool> InstallUnit(const std::string& unit, const std::string& programs_dir);
Status RemoveUnit(const std::string& unit);

// Enables it, and restarts it if `restart` says so or it does not run the program that is there now.
// Returns whether it did either.
Result<bool> StartUnit(const std::string& unit, const std::string& programs_dir, bool restart);
// Empty if systemd does not say.
std::string UnitProperty(const std::string& unit, const std::string& name);

}  // namespace muster::host
