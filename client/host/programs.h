// Where this host's services find Muster's programs.
#pragma once

#include <string>

#include "common/base/result.h"

namespace muster::host {

inline constexpr const char* kPackageBin = "/usr/bin";
inline constexpr const char* kLocalBin = "/usr/local/bin";

// Its programs are in kPackageBin, and it brings the units.
bool HasPackage();

struct Programs {
  std::string dir;
  bool changed = false;
};

// Refuses programs that would compete with the package's.
Status CheckPrograms();
// Unless this program runs from one of those two, it copies itself and its siblings to kLocalBin: a service
// must not depend on a directory that a user can change.
Result<Programs> InstallPrograms();
// Those in kLocalBin.
Status RemovePrograms();

}  // namespace muster::host
