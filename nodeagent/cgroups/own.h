// This process's own cgroups.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::cgroups {

// The directory for a controller of version 1, or with "" for version 2. Empty if there is none.
std::string OwnDir(std::string_view controller);
// One controller of each hierarchy, as OwnDir takes them.
std::vector<std::string> Hierarchies();

}  // namespace muster::cgroups
