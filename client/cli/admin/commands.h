// The commands that set up and run a cluster, and manage access to it. Each function is in a file of its own.
#pragma once

#include "client/cli/command/command.h"

namespace muster::cli {

std::vector<Command> LocalCommands();
std::vector<Command> NodeCommands();
std::vector<Command> SshCommands();
std::vector<Command> HostCommands();
std::vector<Command> DoctorCommands();
std::vector<Command> AccountCommands();
std::vector<Command> TokenCommands();
std::vector<Command> AdminCommands();

// `node remove --uninstall`.
Result<int> UninstallNodes(const ParsedFlags& given);
Flag SubmitOnlyFlag();

}  // namespace muster::cli
