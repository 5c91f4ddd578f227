#include "client/slurm/dispatch.h"

#include <algorithm>
#include <array>
#include <thread>

#include "client/slurm/commands.h"
#include "client/slurm/json.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "jobspec/model/runtimes.h"
#include "jobspec/model/slurm_variables.h"

namespace muster::slurm {
namespace {

using jobspec::SlurmCommand;
using jobspec::SlurmOptions;

// Slurm's own for an option that it does not know.
constexpr int kExitUsage = 255;

struct Launcher {
  std::string_view name;
  SlurmCommand command;
  Result<int> (*run)(const SlurmOptions&, const std::vector<Args>&);
  const char* usage;
};

struct Query {
  std::string_view name;
  QueryFlags (*flags)();
  Result<int> (*run)(const ParsedFlags&);
  const char* usage;
};

constexpr auto kLaunchers =
    std::to_array<Launcher>({{"sbatch", SlurmCommand::kSbatch, Sbatch, " [: OPTIONS]... [SCRIPT [ARGS]]"},
                             {"salloc", SlurmCommand::kSalloc, Salloc, " [: OPTIONS]... [COMMAND...]"},
                             {"srun", SlurmCommand::kSrun, Srun, " COMMAND... [: OPTIONS COMMAND...]..."}});
constexpr auto kQueries = std::to_array<Query>(
    {{"sacct", SacctFlags, Sacct, ""},
     {"sacctmgr", SacctmgrFlags, Sacctmgr, " list user|account|association|cluster [KEY=VALUE...]"},
     {"sattach", SattachFlags, Sattach, " JOB.STEP"},
     {"sprio", SprioFlags, Sprio, ""},
     {"sshare", SshareFlags, Sshare, ""},
     {"sstat", SstatFlags, Sstat, ""},
     {"scancel", ScancelFlags, Scancel, " [JOB[_INDEX][.STEP]...]"},
     {"scontrol", ScontrolFlags, Scontrol,
      " show job|step|node|partition|reservation|config|hostnames|hostlist [NAME]\n       scontrol ping\n    "
      "   scontrol "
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
  cli::Print(Format("slurm {} (as imitated by muster {})\n", kImitatedVersion, kVersion));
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

// A colon on its own starts a component. For sbatch and salloc, it does so only before the script or command.
Result<std::vector<Args>> ReadComponents(Args args, SlurmOptions& options) {
  std::vector<Args> commands;
  while (true) {
    MUSTER_ASSIGN(Args words, options.Add(std::move(args), SlurmOptions::Source::kCommandLine));
    const auto colon = std::ranges::find(words, ":");
    const bool goes_on =
        colon != words.end() && (colon == words.begin() || options.command() == SlurmCommand::kSrun);
    commands.emplace_back(words.begin(), goes_on ? colon : words.end());
    if (!goes_on) return commands;
    MUSTER_TRY(options.BeginComponent());
    args = Args(colon + 1, words.end());
  }
}

int Run(const Launcher& launcher, const Args& args) {
  SlurmOptions options(launcher.command);
  if (launcher.command != SlurmCommand::kSbatch) options.AddEnvironment(CurrentEnvironment());
  const auto commands = ReadComponents(args, options);
  if (!commands.ok()) return Conclude(commands.error(), kExitUsage);
  if (options.Has("help")) return Help(launcher.name, launcher.usage, jobspec::SlurmFlags(launcher.command));
  return options.Has("version") ? Version() : Conclude(launcher.run(options, *commands));
}

// Adds the options that Slurm's input variables stand for, such as SQUEUE_STATES. What is typed wins.
void AddVariables(std::string_view command, const std::vector<Flag>& flags, ParsedFlags& given) {
  struct Variable {
    std::string name;
    std::string flag;
    // The other options that replace it.
    Args rivals = {};
  };
  const Args formats = {"format", "Format", "long", "start", "steps", "only-job-state"};
  const std::vector<Variable> variables = {{"SCANCEL_ACCOUNT", "account"},
                                           {"SCANCEL_BATCH", "batch"},
                                           {"SCANCEL_CRON", "cron"},
                                           {"SCANCEL_FULL", "full"},
                                           {"SCANCEL_INTERACTIVE", "interactive"},
                                           {"SCANCEL_NAME", "name"},
                                           {"SCANCEL_PARTITION", "partition"},
                                           {"SCANCEL_QOS", "qos"},
                                           {"SCANCEL_STATE", "states"},
                                           {"SCANCEL_USER", "user", {"me"}},
                                           {"SCANCEL_VERBOSE", "verbose"},
                                           {"SCANCEL_WCKEY", "wckey"},
                                           {"SINFO_PARTITION", "partition"},
                                           {"SINFO_SORT", "sort"},
                                           {"SQUEUE_ACCOUNT", "account"},
                                           {"SQUEUE_ARRAY", "array"},
                                           {"SQUEUE_FORMAT", "format", formats},
                                           {"SQUEUE_FORMAT2", "Format", formats},
                                           {"SQUEUE_LICENSES", "licenses"},
                                           {"SQUEUE_NAMES", "name"},
                                           {"SQUEUE_PARTITION", "partition"},
                                           {"SQUEUE_QOS", "qos"},
                                           {"SQUEUE_SORT", "sort"},
                                           {"SQUEUE_STATES", "states"},
                                           {"SQUEUE_USERS", "user", {"me"}}};
  const Args off = {"0", "f", "false", "no"};
  const auto is_given = [&](const std::string& flag) { return given.Has(flag); };
  for (const Variable& variable : variables) {
    const std::string value = GetEnv(variable.name.c_str());
    if (!variable.name.starts_with(Upper(command) + "_") || value.empty() || is_given(variable.flag) ||
        std::ranges::any_of(variable.rivals, is_given))
      continue;
    const bool is_switch = std::ranges::find(flags, variable.flag, &Flag::name)->value.empty();
    if (!is_switch || std::ranges::count(off, Lower(value)) == 0)
      given.given.push_back({variable.flag, is_switch ? "true" : value});
  }
}

// For the options that several commands have.
Status CheckCommonFlags(const QueryFlags& known, const ParsedFlags& given) {
  for (const Flag& flag : known.refused) {
    if (given.Has(flag.name)) return Invalid(Format("--{} is not supported", flag.name), flag.help);
  }
  for (const std::string& name : given.List("clusters")) {
    if (name != jobspec::kSlurmClusterName && name != "all" && name != "-1")
      return Invalid("there is no cluster " + Quoted(name),
                     Format("this one is {}", jobspec::kSlurmClusterName));
  }
  if (given.Has("json") && given.Value("json") != kJsonSchema)
    return Invalid(Format("--json has only the schema {}", kJsonSchema), "drop the value");
  std::vector<std::string> ineffective;
  for (const Flag& flag : known.ineffective) {
    if (given.Has(flag.name)) ineffective.push_back("--" + flag.name);
  }
  if (!ineffective.empty()) cli::Warn(jobspec::IneffectiveWarning(ineffective));
  return {};
}

Result<int> Run(const Query& query, const Args& args) {
  QueryFlags known = query.flags();
  known.honoured.push_back({.name = "version", .letter = 'V', .help = "Print the version"});
  if (std::ranges::count(known.honoured, "help", &Flag::name) == 0)
    known.honoured.push_back({.name = "help", .alias = "usage", .help = "Show this help"});
  std::vector<Flag> flags = known.honoured;
  for (const auto* more : {&known.ineffective, &known.refused})
    flags.insert(flags.end(), more->begin(), more->end());
  MUSTER_ASSIGN(ParsedFlags given, ParseGnuFlags(flags, args, FlagOrder::kAnywhere));
  AddVariables(query.name, flags, given);
  if (given.Has("help") || given.Has("usage")) return Help(query.name, query.usage, known.honoured);
  if (given.Has("version") || (query.name == "scontrol" && given.words == Args{"version"})) return Version();
  MUSTER_TRY(CheckCommonFlags(known, given));
  MUSTER_ASSIGN(const int64_t pause, given.Has("iterate") ? given.Integer("iterate", 1, INT32_MAX) : 0);
  for (;; std::this_thread::sleep_for(std::chrono::seconds(pause))) {
    const Result<int> status = query.run(given);
    if (pause == 0 || !status.ok()) return status;
    cli::Print("\n");
  }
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
