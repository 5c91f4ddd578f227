#include "client/slurm/dispatch.h"

#include <algorithm>
#include <array>

#include "client/slurm/commands.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/version.h"
#include "jobspec/model/runtimes.h"

namespace muster::slurm {
namespace {

using jobspec::SlurmCommand;
using jobspec::SlurmOptions;

// Slurm's own for an option that it does not know.
constexpr int kExitUsage = 255;

struct Launcher {
  std::string_view name;
  SlurmCommand command;
  Result<int> (*run)(const SlurmOptions&, const Args&);
  const char* usage;
};

struct Query {
  std::string_view name;
  std::vector<Flag> (*flags)();
  Result<int> (*run)(const ParsedFlags&);
  const char* usage;
};

constexpr auto kLaunchers =
    std::to_array<Launcher>({{"sbatch", SlurmCommand::kSbatch, Sbatch, " [SCRIPT [ARGS]]"},
                             {"salloc", SlurmCommand::kSalloc, Salloc, " [COMMAND...]"},
                             {"srun", SlurmCommand::kSrun, Srun, " COMMAND..."}});
constexpr auto kQueries =
    std::to_array<Query>({{"sacct", SacctFlags, Sacct, ""},
                          {"scancel", ScancelFlags, Scancel, " [JOB[_INDEX][.STEP]...]"},
                          {"scontrol", ScontrolFlags, Scontrol,
                           " show job|node|partition|hostnames|hostlist [NAME]\n       scontrol "
                           "hold|release|requeue|requeuehold JOB...\n       scontrol update JobId=JOB "
                           "TimeLimit=|Partition=|Priority=|Nice=VALUE..."},
                          {"sinfo", SinfoFlags, Sinfo, ""},
                          {"squeue", SqueueFlags, Squeue, ""}});

int Help(std::string_view name, const char* usage, std::vector<Flag> flags) {
  std::erase_if(flags, [](const Flag& flag) { return flag.help.empty(); });
  cli::Print(
      Format("Muster's {0}.\n\nUsage: {0} [OPTIONS]{1}\n\nOptions:\n{2}", name, usage, FlagHelp(flags)));
  return 0;
}

// Programs read the second word.
int Version() {
  cli::Print(Format("slurm 23.02.0 (as imitated by muster {})\n", kVersion));
  return 0;
}

int Conclude(const Result<int>& status, int on_error = 1) {
  if (status.ok()) return *status;
  Error error = status.error();
  // Those are `muster submit`'s.
  if (error.hint.find("--wait-for-nodes") != std::string::npos ||
      error.hint.find("--replicas") != std::string::npos)
    error.hint = "`sinfo -N -l` shows what the nodes have";
  cli::Report(error);
  return on_error;
}

int Run(const Launcher& launcher, const Args& args) {
  SlurmOptions options(launcher.command);
  if (launcher.command == SlurmCommand::kSalloc) options.AddEnvironment(CurrentEnvironment());
  const auto words = options.Add(args, SlurmOptions::Source::kCommandLine);
  if (!words.ok()) return Conclude(words.error(), kExitUsage);
  if (options.Has("help")) return Help(launcher.name, launcher.usage, jobspec::SlurmFlags(launcher.command));
  return options.Has("version") ? Version() : Conclude(launcher.run(options, *words));
}

Result<int> Run(const Query& query, const Args& args) {
  std::vector<Flag> flags = query.flags();
  flags.push_back({.name = "version", .letter = 'V', .help = "Print the version"});
  flags.push_back({.name = "help", .alias = "usage", .help = "Show this help"});
  MUSTER_ASSIGN(const ParsedFlags given, ParseGnuFlags(flags, args, FlagOrder::kAnywhere));
  if (given.Has("help")) return Help(query.name, query.usage, flags);
  return given.Has("version") ? Version() : query.run(given);
}

}  // namespace

std::optional<int> Main(const std::string& name, const Args& args) {
  const auto* const launcher = std::ranges::find(kLaunchers, name, &Launcher::name);
  const auto* const query = std::ranges::find(kQueries, name, &Query::name);
  if (launcher == kLaunchers.end() && query == kQueries.end() && name != jobspec::kRemoteShell)
    return std::nullopt;
  cli::SetProgramName(name);
  if (launcher != kLaunchers.end()) return Run(*launcher, args);
  return query != kQueries.end() ? Conclude(Run(*query, args)) : Conclude(RemoteShell(args), kExitUsage);
}

}  // namespace muster::slurm
