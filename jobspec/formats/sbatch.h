#pragma once

#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

// The #SBATCH lines of a script.

// Whether it has one that Slurm would read.
bool HasSbatchLines(std::string_view text);
// Warns of those that it would not.
Result<SlurmOptions> ReadSbatchLines(std::string_view text, const std::string& file_name,
                                     std::vector<std::string>& warnings);

}  // namespace muster::jobspec
