#pragma once

#include <optional>
#include <string>
#include <vector>

namespace muster::slurm {

// `muster` under the name of a Slurm command, or as mpirun's remote shell. Returns the exit status, or
// nothing for any other name.
std::optional<int> Main(const std::string& name, const std::vector<std::string>& args);

}  // namespace muster::slurm
