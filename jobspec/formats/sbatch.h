// Reads the #SBATCH lines of a script.
#pragma once

#include "jobspec/formats/slurm_options.h"

namespace muster::jobspec {

// Whether `text` has an #SBATCH line that Slurm would read: unindented, and before the first command.
bool HasSbatchLines(std::string_view text);
// Reads the lines that Slurm would read. Adds a warning for the first #SBATCH line that Slurm would ignore.
Result<SlurmOptions> ReadSbatchLines(std::string_view text, const std::string& file_name,
                                     std::vector<std::string>& warnings);

}  // namespace muster::jobspec
