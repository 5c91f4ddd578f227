// Finds the cgroups that this process is in.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::cgroups {

// The directory of this process's cgroup for a version 1 `controller`, or for version 2 if `controller` is
// "". Empty if there is none.
std::string OwnDir(std::string_view controller);
// One controller name for each cgroup hierarchy of this process, in the form that OwnDir takes.
std::vector<std::string> Hierarchies();

}  // namespace muster::cgroups
