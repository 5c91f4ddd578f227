// All commands of `muster`, in the order and under the headings of `muster --help`.
#pragma once

#include "client/cli/command/command.h"

namespace muster::cli {

struct CommandGroup {
  std::string heading;
  std::vector<Command> commands;
};

std::vector<CommandGroup> CommandGroups();
std::vector<Command> AllCommands();

// These two describe the others, and so stand beside the list.
std::vector<Command> CompletionCommands();
std::vector<Command> ManPageCommands();

}  // namespace muster::cli
