// The entry point of the `muster` command line.
#pragma once

#include <string>
#include <vector>

namespace muster::cli {

// Runs the command that `args`, the arguments after the program's name, select. Returns the exit status.
int Main(std::vector<std::string> args);

}  // namespace muster::cli
