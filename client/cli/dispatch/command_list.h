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

// Shell completion and man pages are generated from the list of commands, so they live in this folder.
std::vector<Command> CompletionCommands();
std::vector<Command> ManPageCommands();

}  // namespace muster::cli
