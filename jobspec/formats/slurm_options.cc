#include "jobspec/formats/slurm_options.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/slurm_components.h"

namespace muster::jobspec {
namespace {

// Which commands have it.
constexpr int kB = 1 << static_cast<int>(SlurmCommand::kSbatch);
constexpr int kA = 1 << static_cast<int>(SlurmCommand::kSalloc);
constexpr int kR = 1 << static_cast<int>(SlurmCommand::kSrun);
constexpr int kAll = kB | kA | kR;

enum Effect {
  kHonoured,
  // Honoured for a job, and nothing to a step within one.
  kOfJob,
  // It means nothing here, and the job does the same work without it.
  kOfSite,
  // The job would do other work without it.
  kRefused,
};

struct Entry {
  const char* name;
  char letter;
  // Empty for a switch. In brackets if it is optional.
  std::string_view value;
  int commands;
  Effect effect;
  const char* help = "";
  const char* alias = "";
};

// clang-format off
constexpr auto kEntries = std::to_array<Entry>({
    {"job-name", 'J', "NAME", kAll, kHonoured, "The name of the job or step"},
    {"nodes", 'N', "MIN[-MAX]", kAll, kHonoured, "Nodes (default: as many as the tasks need)"},
    {"ntasks", 'n', "N", kAll, kHonoured, "Tasks in all"},
    {"ntasks-per-node", 0, "N", kAll, kHonoured, "Tasks on each node", "tasks-per-node"},
    {"ntasks-per-gpu", 0, "N", kAll, kOfJob, "Tasks for each GPU"},
    {"cpus-per-task", 'c', "N", kAll, kHonoured, "CPUs for each task"},
    {"cpus-per-gpu", 0, "N", kAll, kOfJob, "CPUs for each GPU"},
    {"mincpus", 0, "N", kAll, kOfJob, "CPUs on each node, at least"},
    {"overcommit", 'O', "", kAll, kHonoured, "Let tasks share CPUs"},
    {"mem", 0, "SIZE", kAll, kOfJob, "Memory on each node; 0 is all of it"},
    {"mem-per-cpu", 0, "SIZE", kAll, kOfJob, "Memory for each CPU"},
    {"mem-per-gpu", 0, "SIZE", kAll, kOfJob, "Memory for each GPU"},
    {"gres", 0, "gpu[:TYPE][:N]", kAll, kHonoured, "GPUs on each node; shard:N for a part of one"},
    {"gpus", 'G', "[TYPE:]N", kAll, kHonoured, "GPUs in all"},
    {"gpus-per-node", 0, "[TYPE:]N", kAll, kHonoured, "GPUs on each node"},
    {"gpus-per-task", 0, "[TYPE:]N", kAll, kHonoured, "GPUs for each task, which sees no others"},
    {"gpu-bind", 0, "HOW", kAll, kHonoured, "none, single:1 or per_task:N"},
    {"tres-per-task", 0, "cpu=N,gres/gpu=N", kAll, kHonoured, "The same as --cpus-per-task and --gpus-per-task"},
    {"tres-bind", 0, "gres/gpu:HOW", kAll, kHonoured, "The same as --gpu-bind"},
    {"exclusive", 0, "[user|mcs]", kAll, kHonoured, "Whole nodes; for a step, the same as --exact"},
    {"time", 't', "TIME", kAll, kHonoured, "The time limit"},
    {"signal", 0, "[B:]SIG[@S]", kAll, kOfJob, "A signal before the time limit, to the tasks or, with B:, the script"},
    {"constraint", 'C', "LABELS", kAll, kOfJob, "Only nodes with these labels"},
    {"nodelist", 'w', "NODES", kAll, kHonoured, "Run on these nodes"},
    {"nodefile", 'F', "FILE", kAll, kHonoured, "The same, from a file"},
    {"exclude", 'x', "NODES", kAll, kHonoured, "Keep off these nodes"},
    {"distribution", 'm', "block|cyclic", kAll, kHonoured, "The order of ranks over nodes"},
    {"partition", 'p', "NAME", kAll, kOfJob, "The queue"},
    {"reservation", 0, "NAME", kAll, kOfJob, "Run in this reservation"},
    {"account", 'A', "NAME", kAll, kOfJob, "The project"},
    {"comment", 0, "TEXT", kAll, kOfJob, "A note to keep with the job"},
    {"mail-type", 0, "EVENTS", kAll, kOfJob, "Tell you of BEGIN, END, FAIL, REQUEUE, TIME_LIMIT or ALL"},
    {"mail-user", 0, "ADDRESS", kAll, kOfJob, "Where that mail goes"},
    {"nice", 0, "[N]", kAll, kOfJob, "Lower the priority (default: by 100)"},
    {"priority", 0, "N", kAll, kOfJob, "Higher goes first"},
    {"array", 'a', "INDICES[%LIMIT]", kB, kOfJob, "Run it once for each index"},
    {"dependency", 'd', "TYPE:JOB", kAll, kOfJob, "Wait for other jobs"},
    {"kill-on-invalid-dep", 0, "yes|no", kB, kOfJob, "Cancel it once its dependency cannot be met"},
    {"begin", 'b', "WHEN", kAll, kOfJob, "Start no earlier than this"},
    {"hold", 'H', "", kAll, kOfJob, "Do not start it until `scontrol release`"},
    {"immediate", 'I', "[SECONDS]", kA | kR, kOfJob, "Give up unless it starts within this time (default: 1)"},
    {"requeue", 0, "[expedite]", kB, kOfJob, "It may be run again (the default)"},
    {"no-requeue", 0, "", kB, kOfJob, "It is never run again"},
    {"chdir", 'D', "DIR", kAll, kHonoured, "The working directory"},
    {"export", 0, "[ALL,]NAME[=V]|NONE", kB | kR, kHonoured, "Which variables go along"},
    {"get-user-env", 0, "[L]", kB, kHonoured, "Add the variables of a login on the node"},
    {"output", 'o', "PATTERN", kB | kR, kHonoured, "The file for standard output"},
    {"error", 'e', "PATTERN", kB | kR, kHonoured, "The file for standard error"},
    {"input", 'i', "FILE", kB | kR, kHonoured, "The file for standard input"},
    {"open-mode", 0, "append|truncate", kB | kR, kHonoured, "What becomes of files that exist"},
    {"container-image", 0, "[REGISTRY#]IMAGE", kAll, kHonoured, "Run in a container"},
    {"container-mounts", 0, "SRC:DST[:ro],...", kAll, kHonoured, "Show paths of the node in it"},
    {"container-workdir", 0, "DIR", kAll, kHonoured, "The working directory in it"},
    {"container-env", 0, "NAME,...", kAll, kHonoured, "Variables of yours that win over the image's"},
    {"container-name", 0, "NAME[:create|:exec]", kAll, kHonoured, "Share the container with the job's other steps of this name"},
    {"container-mount-home", 0, "", kAll, kHonoured, "Show your home in it"},
    {"no-container-mount-home", 0, "", kAll, kHonoured},
    {"container-entrypoint", 0, "", kB | kR, kHonoured, "Pass the command to the image's ENTRYPOINT"},
    {"no-container-entrypoint", 0, "", kAll, kHonoured},
    {"container-writable", 0, "", kAll, kHonoured},
    {"container-remap-root", 0, "", kAll, kHonoured},
    {"image", 0, "[docker:]IMAGE", kAll, kHonoured, "The same as --container-image"},
    {"volume", 0, "SRC:DST[:ro];...", kAll, kHonoured, "The same as --container-mounts"},
    {"wrap", 0, "COMMAND", kB, kHonoured, "Run this in place of a script"},
    {"wait", 'W', "", kB, kHonoured, "Wait for the end, and exit with the job's code"},
    {"parsable", 0, "", kB, kHonoured, "Print the id alone"},
    {"test-only", 0, "", kB | kR, kHonoured, "Say when it would start, and submit nothing"},
    {"no-shell", 0, "", kA, kHonoured, "Exit at once, and leave the allocation to `srun --jobid`"},
    {"jobid", 0, "JOB", kR, kHonoured, "Start the tasks in this job (default: $SLURM_JOB_ID)"},
    {"het-group", 0, "N,...", kR, kHonoured, "Start them in these components of a heterogeneous job (default: 0)"},
    {"mpi", 0, "pmix|pmi2|none|list", kR, kHonoured, "How MPI ranks find each other (default: either way)"},
    {"relative", 'r', "N", kR, kHonoured, "Begin at this node of the job"},
    {"exact", 0, "", kR, kHonoured, "Hold only the tasks' CPUs, and not all of their nodes'"},
    {"overlap", 0, "[force]", kR, kHonoured, "Hold nothing, and wait for no other step"},
    {"label", 'l', "", kR, kHonoured, "Put the task's number before each line"},
    {"unbuffered", 'u', "", kR, kHonoured, "Pass output on before its line has ended"},
    {"kill-on-bad-exit", 'K', "[0|1]", kR, kHonoured, "Stop all tasks when one fails"},
    {"wait", 'W', "SECONDS", kR, kHonoured, "Stop all tasks this long after one has exited"},
    {"pty", 0, "", kR, kHonoured, "Give task 0 a terminal"},
    {"quiet", 'Q', "", kAll, kHonoured, "Print only errors and warnings"},
    {"verbose", 'v', "", kAll, kHonoured},
    {"wait-all-nodes", 0, "0|1", kB | kA, kHonoured},
    {"whole", 0, "", kR, kHonoured},
    {"version", 'V', "", kAll, kHonoured, "Print the version"},
    {"help", 'h', "", kAll, kHonoured, "Show this help", "usage"},

    {"qos", 'q', "V", kAll, kOfSite},  {"hint", 0, "V", kAll, kOfSite},
     {"wckey", 0, "V", kAll, kOfSite},
    {"licenses", 'L', "V", kAll, kOfSite}, {"clusters", 'M', "V", kAll, kOfSite, "", "cluster"},
    {"cluster-constraint", 0, "V", kAll, kOfSite}, {"tmp", 0, "V", kAll, kOfSite}, {"prefer", 0, "V", kAll, kOfSite},
    {"time-min", 0, "V", kAll, kOfSite}, {"deadline", 0, "V", kAll, kOfSite}, {"switches", 0, "V", kAll, kOfSite},
    {"oversubscribe", 's', "", kAll, kOfSite}, {"contiguous", 0, "", kAll, kOfSite},
    {"spread-job", 0, "", kAll, kOfSite}, {"use-min-nodes", 0, "", kAll, kOfSite},
    {"no-kill", 'k', "[V]", kAll, kOfSite}, {"extra-node-info", 'B', "V", kAll, kOfSite},
    {"sockets-per-node", 0, "V", kAll, kOfSite}, {"cores-per-socket", 0, "V", kAll, kOfSite},
    {"threads-per-core", 0, "V", kAll, kOfSite}, {"ntasks-per-core", 0, "V", kAll, kOfSite},
    {"ntasks-per-socket", 0, "V", kAll, kOfSite}, {"core-spec", 'S', "V", kAll, kOfSite},
    {"thread-spec", 0, "V", kAll, kOfSite}, {"cpu-freq", 0, "V", kAll, kOfSite}, {"gpu-freq", 0, "V", kAll, kOfSite},
    {"gres-flags", 0, "V", kAll, kOfSite}, {"mem-bind", 0, "V", kAll, kOfSite, "", "mem_bind"},
    {"cpu-bind", 0, "V", kR, kOfSite, "", "cpu_bind"}, {"accel-bind", 0, "V", kR, kOfSite},
    {"network", 0, "V", kAll, kOfSite}, {"profile", 0, "V", kAll, kOfSite},
    {"acctg-freq", 0, "V", kAll, kOfSite}, {"power", 0, "V", kAll, kOfSite}, {"mcs-label", 0, "V", kAll, kOfSite},
    {"propagate", 0, "[V]", kB | kR, kOfSite}, {"get-user-env", 0, "[V]", kA, kOfSite},
    {"ignore-pbs", 0, "", kB, kOfSite}, {"delay-boot", 0, "V", kAll, kOfSite}, {"extra", 0, "V", kAll, kOfSite},
    {"bell", 0, "", kA, kOfSite}, {"no-bell", 0, "", kA, kOfSite}, {"x11", 0, "[V]", kA | kR, kOfSite},
    {"preserve-env", 'E', "", kR, kOfSite}, {"disable-status", 'X', "", kR, kOfSite},
    {"quit-on-interrupt", 0, "", kR, kOfSite}, {"slurmd-debug", 0, "V", kR, kOfSite},
    {"external-launcher", 0, "", kR, kOfSite},
    {"container-readonly", 0, "", kAll, kOfSite}, {"no-container-remap-root", 0, "", kAll, kOfSite},
    {"module", 0, "V", kAll, kOfSite}, {"container-entrypoint-log", 0, "", kAll, kOfSite},
    {"segment", 0, "V", kAll, kOfSite}, {"spread-segments", 0, "", kAll, kOfSite},
    {"consolidate-segments", 0, "", kAll, kOfSite}, {"oom-kill-step", 0, "[V]", kAll, kOfSite},
    {"stepmgr", 0, "", kAll, kOfSite}, {"resources", 0, "V", kAll, kOfSite}, {"runtime", 0, "V", kAll, kOfSite},
    {"mem-update", 0, "V", kAll, kOfSite}, {"kill-command", 'K', "[V]", kA, kOfSite},
    {"threads", 'T', "V", kR, kOfSite}, {"treewidth", 0, "V", kR, kOfSite}, {"msg-timeout", 0, "V", kR, kOfSite},
    {"compress", 0, "[V]", kR, kOfSite}, {"bcast-exclude", 0, "V", kR, kOfSite},
    {"send-libs", 0, "[V]", kR, kOfSite}, {"parsable", 0, "", kR, kOfSite},

    {"gpus-per-socket", 0, "V", kAll, kRefused, "use --gpus-per-node"},
    {"multi-prog", 0, "", kR, kRefused, "run a script that looks at $SLURM_PROCID"},
    {"batch", 0, "V", kB, kRefused, "use --constraint, or a heterogeneous job"},
    {"async", 0, "", kR, kRefused, "put & after the command"},
    {"ignore-signals", 0, "V", kR, kRefused, "ignore them in the tasks"},
    {"no-allocate", 'Z', "", kR, kRefused, "drop it, or use --jobid"},
    {"wait-for-children", 0, "", kR, kRefused, "let each task wait for its children"},
    {"resv-ports", 0, "[V]", kAll, kRefused, "add a line `#MUSTER --port NAME` to the script"},
    {"container-id", 0, "V", kAll, kRefused, "use --container-image and --container-name"},
    {"container-unshare", 0, "V", kAll, kRefused, "drop it; a container has its node's network and host name"},
    {"task-prolog", 0, "V", kR, kRefused, "put it in a script, before the command"},
    {"task-epilog", 0, "V", kR, kRefused, "put it in a script, after the command"},
    {"prolog", 0, "V", kR, kRefused, "run it before srun"}, {"epilog", 0, "V", kR, kRefused, "run it after srun"},
    {"bcast", 0, "[V]", kR, kRefused, "each node gets a snapshot of the job's directory"},
    {"export-file", 0, "V", kB, kRefused, "use --export"}, {"reboot", 0, "", kAll, kRefused, "drop it"},
    {"uid", 0, "V", kAll, kRefused, "submit as that user"}, {"gid", 0, "V", kAll, kRefused, "use `sg` in the script"},
    {"bb", 0, "V", kAll, kRefused, "copy the data in the script"},
    {"bbf", 0, "V", kAll, kRefused, "copy the data in the script"},
    {"container", 0, "V", kAll, kRefused, "use --container-image"},
    {"container-save", 0, "V", kAll, kRefused, "build the image with Podman"},
});
// clang-format on

bool Takes(SlurmCommand command, const Entry& entry) {
  return (entry.commands >> static_cast<int>(command) & 1) != 0;
}

const Entry& EntryOf(SlurmCommand command, std::string_view name) {
  return *std::ranges::find_if(
      kEntries, [&](const Entry& entry) { return entry.name == name && Takes(command, entry); });
}

// Each component of a heterogeneous job or step starts without these. It takes the others over from the
// component before it.
bool IsOwnToComponent(std::string_view name) {
  constexpr auto kStarts = std::to_array<std::string_view>(
      {"node", "ntasks", "cpus-per-", "mincpus", "overcommit", "mem-per-", "gres", "gpu", "exclusive",
       "constraint", "relative", "exact", "het-group", "container-", "no-container-", "image", "volume"});
  return std::ranges::any_of(kStarts, [&](std::string_view start) { return name.starts_with(start); });
}

// Turns --tres-per-task and --tres-bind into the older options that say the same.
Result<std::vector<ParsedFlags::Given>> WithoutTres(const ParsedFlags::Given& flag) {
  constexpr std::string_view kGpu = "gres/gpu";
  if (!flag.name.starts_with("tres-")) return std::vector{flag};
  const bool binds = flag.name == "tres-bind";
  std::vector<ParsedFlags::Given> flags;
  for (const std::string_view item : Split(flag.value, binds ? '+' : ',')) {
    // The count follows a = or a colon.
    const std::string text = ReplaceAll(ReplaceAll(Lower(Trim(item)), "=", ":"), "gres:gpu", kGpu);
    if (!binds && text.starts_with("cpu:")) {
      flags.push_back({"cpus-per-task", text.substr(4)});
    } else if (text.starts_with(std::string(kGpu) + ":")) {
      flags.push_back({binds ? "gpu-bind" : "gpus-per-task", text.substr(kGpu.size() + 1)});
    } else {
      return Invalid(Format("--{}: {} is not supported", flag.name, Quoted(item)),
                     binds ? "write gres/gpu:HOW" : "write cpu=N or gres/gpu=N");
    }
  }
  return flags;
}

}  // namespace

std::vector<Flag> SlurmFlags(SlurmCommand command) {
  std::vector<Flag> flags;
  for (const Entry& entry : kEntries) {
    if (!Takes(command, entry)) continue;
    const bool is_optional = entry.value.starts_with('[') && entry.value.find(']') == entry.value.size() - 1;
    flags.push_back({entry.name, entry.letter, entry.alias,
                     std::string(is_optional ? entry.value.substr(1, entry.value.size() - 2) : entry.value),
                     entry.effect == kRefused ? "" : entry.help, is_optional ? "true" : ""});
  }
  return flags;
}

Result<std::vector<std::string>> SlurmOptions::Add(std::vector<std::string> args, Source source,
                                                   const std::string& prefix) {
  auto parsed = ParseGnuFlags(SlurmFlags(command_), std::move(args), FlagOrder::kBeforeWords);
  if (!parsed.ok()) return Invalid(prefix + parsed.error().message, parsed.error().hint);
  for (const ParsedFlags::Given& flag : parsed->given) {
    const Entry& entry = EntryOf(command_, flag.name);
    if (entry.effect == kRefused) return Invalid(prefix + "--" + flag.name + " is not supported", entry.help);
    const auto plain = WithoutTres(flag);
    if (!plain.ok()) return Invalid(prefix + plain.error().message, plain.error().hint);
    for (const auto& [name, value] : *plain)
      given_.push_back({name, value, prefix + "--" + flag.name, source, components_ - 1});
  }
  return std::move(parsed->words);
}

Status SlurmOptions::BeginComponent() {
  if (components_ == kMaxComponents)
    return Invalid(Format("there can be at most {} components", kMaxComponents));
  ++components_;
  return {};
}

SlurmOptions SlurmOptions::Component(int index) const {
  // One way to give the memory replaces the others.
  const auto topic = [](const Given& given) {
    return given.name.starts_with("mem-per-") ? "mem" : given.name;
  };
  std::set<std::string> own;
  for (const Given& given : given_) {
    if (given.component == index && given.source != Source::kEnvironment) own.insert(topic(given));
  }
  SlurmOptions options(command_);
  std::ranges::copy_if(given_, std::back_inserter(options.given_), [&](const Given& given) {
    return given.component == index || given.source == Source::kEnvironment ||
           (given.component < index && !IsOwnToComponent(given.name) && !own.contains(topic(given)));
  });
  return options;
}

std::vector<SlurmOptions::Given> SlurmOptions::LaterJobOptions() const {
  std::vector<Given> later;
  std::ranges::copy_if(given_, std::back_inserter(later), [&](const Given& given) {
    const bool is_of_step =
        command_ == SlurmCommand::kSrun && EntryOf(command_, given.name).effect == kHonoured;
    const bool names_nodes = given.name == "nodelist" || given.name == "nodefile" || given.name == "exclude";
    const bool may_differ =
        given.name == "job-name" || given.name == "mem" || given.name == "distribution" ||
        (IsOwnToComponent(given.name) && given.name.find("container") == std::string::npos);
    return given.component > 0 && (names_nodes || (!is_of_step && !may_differ));
  });
  return later;
}

void SlurmOptions::AddEnvironment(const Environment& environment) {
  static const std::map<std::string, std::string> irregular = {
      {"time", "TIMELIMIT"}, {"array", "ARRAY_INX"}, {"mem", "MEM_PER_NODE"}};
  constexpr auto kRegular =
      std::to_array<std::string_view>({"account",      "constraint",    "container-image", "cpus-per-gpu",
                                       "distribution", "error",         "exclusive",       "export",
                                       "gpus",         "gpus-per-node", "gpus-per-task",   "gpu-bind",
                                       "gres",         "hint",          "input",           "job-name",
                                       "mem-per-cpu",  "mem-per-gpu",   "no-requeue",      "open-mode",
                                       "output",       "overcommit",    "partition",       "qos",
                                       "requeue",      "reservation",   "signal",          "wait",
                                       "get-user-env", "wckey"});
  for (const Entry& entry : kEntries) {
    if (!Takes(command_, entry)) continue;
    const auto for_pyxis = environment.find("PYXIS_" + ReplaceAll(Upper(entry.name), "-", "_"));
    if (for_pyxis != environment.end() && std::string_view(entry.name).starts_with("container-") &&
        entry.effect != kRefused && !for_pyxis->second.empty() &&
        (!entry.value.empty() || for_pyxis->second == "1"))
      given_.push_back({entry.name, for_pyxis->second, for_pyxis->first, Source::kEnvironment});
    if (command_ == SlurmCommand::kSrun ||
        (!irregular.contains(entry.name) && std::ranges::count(kRegular, entry.name) == 0))
      continue;
    const std::string name =
        (command_ == SlurmCommand::kSbatch ? "SBATCH_" : "SALLOC_") +
        (irregular.contains(entry.name) ? irregular.at(entry.name) : ReplaceAll(Upper(entry.name), "-", "_"));
    const auto found = environment.find(name);
    if (found != environment.end())
      given_.push_back(
          {entry.name, entry.value.empty() ? "true" : found->second, name, Source::kEnvironment});
  }
}

void SlurmOptions::AddSrunEnvironment(const Environment& environment) {
  // Of two variables for one option, the later wins.
  static const std::vector<std::pair<std::string, std::string>> variables = {
      {"SLURM_ACCOUNT", "account"},
      {"SLURM_CONSTRAINT", "constraint"},
      {"SLURM_CPUS_PER_GPU", "cpus-per-gpu"},
      {"SLURM_CPUS_PER_TASK", "cpus-per-task"},
      {"SRUN_CPUS_PER_TASK", "cpus-per-task"},
      {"SLURM_DEPENDENCY", "dependency"},
      {"SLURM_DISTRIBUTION", "distribution"},
      {"SLURM_EXCLUSIVE", "exclusive"},
      {"SLURM_EXPORT_ENV", "export"},
      {"SRUN_EXPORT_ENV", "export"},
      {"SLURM_GPU_BIND", "gpu-bind"},
      {"SLURM_GPUS", "gpus"},
      {"SLURM_GPUS_PER_NODE", "gpus-per-node"},
      {"SLURM_GPUS_PER_TASK", "gpus-per-task"},
      {"SLURM_GRES", "gres"},
      {"SLURM_IMMEDIATE", "immediate"},
      {"SLURM_JOB_NAME", "job-name"},
      {"SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"},
      {"SLURM_LABELIO", "label"},
      {"SLURM_MEM_PER_CPU", "mem-per-cpu"},
      {"SLURM_MEM_PER_GPU", "mem-per-gpu"},
      {"SLURM_MEM_PER_NODE", "mem"},
      {"SLURM_NNODES", "nodes"},
      {"SLURM_JOB_NUM_NODES", "nodes"},
      {"SLURM_NPROCS", "ntasks"},
      {"SLURM_NTASKS", "ntasks"},
      {"SLURM_NTASKS_PER_GPU", "ntasks-per-gpu"},
      {"SLURM_NTASKS_PER_NODE", "ntasks-per-node"},
      {"SLURM_OPEN_MODE", "open-mode"},
      {"SLURM_OVERCOMMIT", "overcommit"},
      {"SLURM_PARTITION", "partition"},
      {"SLURM_QOS", "qos"},
      {"SLURM_RESERVATION", "reservation"},
      {"SLURM_SIGNAL", "signal"},
      {"SLURM_TIMELIMIT", "time"},
      {"SLURM_UNBUFFEREDIO", "unbuffered"},
      {"SLURM_WAIT", "wait"},
      {"SLURM_WCKEY", "wckey"},
      {"SLURM_REMOTE_CWD", "chdir"},
      {"SLURM_WORKING_DIR", "chdir"},
      {"SRUN_ERROR", "error"},
      {"SRUN_INPUT", "input"},
      {"SRUN_OUTPUT", "output"}};
  std::vector<Given> weaker;
  for (const auto& [variable, name] : variables) {
    const auto found = environment.find(variable);
    if (found == environment.end() || found->second.empty()) continue;
    const bool is_switch = EntryOf(command_, name).value.empty() || name == "exclusive";
    if (!is_switch || found->second != "0")
      weaker.push_back({name, is_switch ? "true" : found->second, variable, Source::kEnvironment});
  }
  given_.insert(given_.begin(), weaker.begin(), weaker.end());
}

void SlurmOptions::Append(const SlurmOptions& stronger) {
  given_.insert(given_.end(), stronger.given_.begin(), stronger.given_.end());
  components_ = std::max(components_, stronger.components_);
}

const SlurmOptions::Given* SlurmOptions::Find(std::string_view name) const { return Last({name}); }

const SlurmOptions::Given* SlurmOptions::Last(std::initializer_list<std::string_view> names) const {
  const auto last = std::find_if(given_.rbegin(), given_.rend(), [&](const Given& given) {
    return std::ranges::count(names, given.name) != 0;
  });
  return last == given_.rend() ? nullptr : &*last;
}

std::string SlurmOptions::Value(std::string_view name) const { return Has(name) ? Find(name)->value : ""; }

Result<uint32_t> SlurmOptions::Count(std::string_view name, uint32_t max) const {
  if (!Has(name)) return 0;
  const auto count = ParseInteger(Value(name), 1, max);
  if (!count.ok()) return count.error().At(Find(name)->place);
  return static_cast<uint32_t>(*count);
}

std::vector<std::string> SlurmOptions::Ineffective(bool for_step) const {
  std::vector<std::string> names;
  for (const Given& given : given_) {
    const Effect effect = EntryOf(command_, given.name).effect;
    // To ask for none of something is to ask for what there is.
    const bool asks = Lower(given.value) != "none" && given.value != "0";
    if (&given == Find(given.name) && asks && (effect == kOfSite || (for_step && effect == kOfJob)))
      names.push_back("--" + given.name);
  }
  return names;
}

std::string IneffectiveWarning(const std::vector<std::string>& names) {
  return names.empty() ? "" : "without effect here: " + Join(names, ", ");
}

std::vector<std::string> SlurmOptions::List(std::string_view name) const {
  std::vector<std::string> values;
  for (const Given& given : given_) {
    if (given.name != name) continue;
    for (const std::string_view value : Split(given.value, ',')) values.emplace_back(Trim(value));
  }
  return values;
}

}  // namespace muster::jobspec
