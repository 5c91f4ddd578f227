// The commands that set up and run a cluster, and manage access to it. Each *Commands function returns one
// group of commands, and is defined in a file of its own.
#pragma once

#include "client/cli/command/command.h"

namespace muster::cli {

std::vector<Command> LocalCommands();
std::vector<Command> NodeCommands();
std::vector<Command> RebootCommands();
std::vector<Command> ReserveCommands();
std::vector<Command> SshCommands();
std::vector<Command> HostCommands();
std::vector<Command> DoctorCommands();
std::vector<Command> AccountCommands();
std::vector<Command> TokenCommands();
std::vector<Command> UserCommands();
std::vector<Command> AdminCommands();
std::vector<Command> BackupCommands();
std::vector<Command> StandbyCommands();
std::vector<Command> StandbySshCommands();

// Runs `muster node remove --uninstall`, and returns the exit status.
Result<int> UninstallNodes(const ParsedFlags& given);
// Waits until no job runs on the nodes, or on those of their GPUs that --gpu names. Returns the exit status.
Result<int> AwaitDrained(const ParsedFlags& given);
std::string MembersTable(const pb::Cluster& cluster);
// Prints the schedulers and witnesses, and what is wrong with them.
void ShowMembers(const ParsedFlags& given, const pb::Cluster& cluster);
// --submit-only, for a node that runs no jobs.
Flag SubmitOnlyFlag();

}  // namespace muster::cli
