// The commands that submit, inspect and control jobs and experiments. Each function returns one group of
// commands, and is defined in a file of its own.
#pragma once

#include "client/cli/command/command.h"

namespace muster::cli {

std::vector<Command> SubmitCommands();
std::vector<Command> QueryCommands();
std::vector<Command> LogCommands();
std::vector<Command> FileCommands();
std::vector<Command> ControlCommands();
std::vector<Command> InteractiveCommands();
std::vector<Command> TransferCommands();
std::vector<Command> TuneCommands();
std::vector<Command> TunePullCommands();
std::vector<Command> CompareCommands();
std::vector<Command> JobSshCommands();
std::vector<Command> NotifyCommands();
std::vector<Command> DataCommands();

}  // namespace muster::cli
