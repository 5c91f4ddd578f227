// Installs Muster's programs where this host's services can find them.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::host {

inline constexpr const char* kPackageBin = "/usr/bin";
inline constexpr const char* kLocalBin = "/usr/local/bin";

// Whether Muster's system package is installed. It puts the programs in kPackageBin and brings the systemd
// units.
bool HasPackage();

// Where the programs are installed, and whether InstallPrograms copied any.
struct Programs {
  std::string dir;
  bool changed = false;
};

// Fails with kConflict if the package is installed and the running program is not the package's.
Status CheckPrograms();
// Copies the running program and its siblings to kLocalBin, unless it runs from there or from kPackageBin: a
// service must not depend on a directory that a user can change.
Result<Programs> InstallPrograms();
// Removes what InstallPrograms has installed. The package's programs stay.
Status RemovePrograms();

}  // namespace muster::host
