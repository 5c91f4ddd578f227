// Muster's imitations of Slurm's commands, and mpirun's remote shell. Each command returns its exit status.
#pragma once

#include <string>
#include <vector>

#include "common/config/flags.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::slurm {

using Args = std::vector<std::string>;

// `commands` has the words that follow the options of each component. Only srun has any before the last.
Result<int> Sbatch(const jobspec::SlurmOptions& options, const std::vector<Args>& commands);
Result<int> Salloc(const jobspec::SlurmOptions& options, const std::vector<Args>& commands);
Result<int> Srun(const jobspec::SlurmOptions& options, const std::vector<Args>& commands);

// The options of any other command. Those that its --help does not list have no `help`.
struct QueryFlags {
  std::vector<Flag> honoured;
  // They get a warning. None of them could change what the command prints or does.
  std::vector<Flag> ineffective = {};
  // Their `help` says what to do instead.
  std::vector<Flag> refused = {};
};

// These are dealt with before the command runs.
inline Flag ClustersFlag() { return {"clusters", 'M', "cluster", "NAME", "Only `muster` or `all`"}; }
inline Flag IterateFlag() { return {"iterate", 'i', "", "SECONDS", "Print it again and again"}; }
inline Flag JsonFlag() { return {"json", 0, "yaml", "v0.0.39", "As JSON, which is YAML too", "v0.0.39"}; }

QueryFlags SacctFlags();
QueryFlags SacctmgrFlags();
QueryFlags SattachFlags();
QueryFlags ScancelFlags();
QueryFlags ScontrolFlags();
QueryFlags SinfoFlags();
QueryFlags SprioFlags();
QueryFlags SqueueFlags();
QueryFlags SshareFlags();
QueryFlags SstatFlags();
Result<int> Sacct(const ParsedFlags& given);
Result<int> Sacctmgr(const ParsedFlags& given);
Result<int> Sattach(const ParsedFlags& given);
Result<int> Scancel(const ParsedFlags& given);
Result<int> Scontrol(const ParsedFlags& given);
Result<int> Sinfo(const ParsedFlags& given);
Result<int> Sprio(const ParsedFlags& given);
Result<int> Squeue(const ParsedFlags& given);
Result<int> Sshare(const ParsedFlags& given);
Result<int> Sstat(const ParsedFlags& given);
// scontrol's `show` and `ping`.
Status ScontrolShow(const ParsedFlags& given);
Result<int> ScontrolPing(const ParsedFlags& given);

// Stands in for ssh when mpirun calls it. `args` are a host and a command, which runs as a step in that
// host's replica.
Result<int> RemoteShell(const Args& args);

}  // namespace muster::slurm
