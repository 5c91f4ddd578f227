// The commands that show the cluster as a whole. Each function returns one group of commands, and is defined
// in a file of its own.
#pragma once

#include "client/cli/command/command.h"

namespace muster::cli {

std::vector<Command> ConsoleCommands();
std::vector<Command> SharingCommands();
std::vector<Command> UsageCommands();
std::vector<Command> SimulateCommands();
std::vector<Command> GpuCommands();
std::vector<Command> ClusterCommands();

}  // namespace muster::cli
