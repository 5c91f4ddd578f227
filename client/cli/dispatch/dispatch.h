#pragma once

#include <string>
#include <vector>

namespace muster::cli {

// `muster`, with the arguments after its name. Returns the exit status.
int Main(std::vector<std::string> args);

}  // namespace muster::cli
