// Files from the repository's config/ folder that are compiled into the program.
#pragma once

#include <string>

namespace muster::host {

// The content of the file with the base name `name`, such as "agent.yaml". The file must be among those
// compiled in.
std::string Shipped(const std::string& name);

}  // namespace muster::host
