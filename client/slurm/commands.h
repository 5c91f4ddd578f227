// Muster's imitations of Slurm's commands, and mpirun's remote shell. Each command returns its exit status.
#pragma once

#include <string>
#include <vector>

#include "common/config/flags.h"
#include "jobspec/formats/slurm_options.h"

namespace muster::slurm {

using Args = std::vector<std::string>;

Result<int> Sbatch(const jobspec::SlurmOptions& options, const Args& words);
Result<int> Salloc(const jobspec::SlurmOptions& options, const Args& words);
Result<int> Srun(const jobspec::SlurmOptions& options, const Args& words);

std::vector<Flag> SacctFlags();
std::vector<Flag> ScancelFlags();
std::vector<Flag> ScontrolFlags();
std::vector<Flag> SinfoFlags();
std::vector<Flag> SqueueFlags();
Result<int> Sacct(const ParsedFlags& given);
Result<int> Scancel(const ParsedFlags& given);
Result<int> Scontrol(const ParsedFlags& given);
Result<int> Sinfo(const ParsedFlags& given);
Result<int> Squeue(const ParsedFlags& given);

// Stands in for ssh when mpirun calls it. `args` are a host and a command, which runs as a step in that
// host's replica.
Result<int> RemoteShell(const Args& args);

}  // namespace muster::slurm
