#include "client/cli/dispatch/command_list.h"

#include <algorithm>

#include "client/cli/admin/commands.h"
#include "client/cli/cluster/commands.h"
#include "client/cli/jobs/commands.h"

namespace muster::cli {

std::vector<CommandGroup> CommandGroups() {
  std::vector<CommandGroup> groups;
  const auto add = [&](std::string heading, std::initializer_list<std::vector<Command> (*)()> lists) {
    CommandGroup& group = groups.emplace_back(CommandGroup{std::move(heading), {}});
    for (const auto list : lists) std::ranges::move(list(), std::back_inserter(group.commands));
  };
  add("Run jobs and get their results",
      {SubmitCommands, QueryCommands, LogCommands, FileCommands, CompareCommands, NotifyCommands});
  add("Keep data", {DataCommands});
  add("Change jobs", {ControlCommands});
  add("Work inside a job", {InteractiveCommands, JobSshCommands, TransferCommands});
  add("Tune hyperparameters", {TuneCommands, TunePullCommands});
  add("See how the cluster is used",
      {ConsoleCommands, GpuCommands, SharingCommands, UsageCommands, SimulateCommands});
  add("Try Muster on this machine", {LocalCommands});
  add("Sign in, and keep secrets", {AccountCommands});
  add("Set up and maintain a cluster",
      {NodeCommands, RebootCommands, ReserveCommands, SshCommands, HostCommands, DoctorCommands,
       TokenCommands, UserCommands, AdminCommands, BackupCommands, StandbySshCommands, StandbyCommands});
  add("Other", {ClusterCommands, CompletionCommands, ManPageCommands});
  return groups;
}

std::vector<Command> AllCommands() {
  std::vector<Command> commands;
  for (CommandGroup& group : CommandGroups()) std::ranges::move(group.commands, std::back_inserter(commands));
  return commands;
}

}  // namespace muster::cli
