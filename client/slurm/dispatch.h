// The entry point for when `muster` is run under another name, such as sbatch.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace muster::slurm {

// Runs the Slurm command `name`, or mpirun's remote shell, and returns the exit status. Returns nullopt for
// any other name.
std::optional<int> Main(const std::string& name, const std::vector<std::string>& args);

}  // namespace muster::slurm
