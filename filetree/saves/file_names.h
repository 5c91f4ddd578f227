// Guesses a file's purpose from its name. Paths are relative to one of the job's directories.
#pragma once

#include <string>
#include <string_view>

namespace muster::saves {

// Matches `train.log` and rotated parts such as `train.log.1`. Such a file counts as a log even after it is
// truncated.
bool IsRotatingLogName(std::string_view path);
// Matches logs of any kind, and TensorBoard and W&B event files.
bool IsLogName(std::string_view path);
// Matches tables, databases and lock files, which programs keep open for as long as they run.
bool IsLongLivedName(std::string_view path);
// Matches weights and training state, and files in a directory with a name such as `checkpoints`.
bool IsCheckpointName(std::string_view path);
// Whether a directory is named as one of a series of checkpoints: `checkpoint-100`, `step_7` or `ckpts/7`.
bool IsCheckpointDirName(std::string_view path);
// Matches names that suggest a training's results (`.pt`, `checkpoints`, `runs`) and that data sets hardly
// ever have.
bool IsTrainedStateName(std::string_view path);
// Matches logs, reports and copies of a configuration. Writing such a file does not show that training has
// made progress.
bool IsAncillaryName(std::string_view path);

// The file or directory that marks the directory around it as a virtual environment.
bool IsVenvMarker(std::string_view name);
// Whether the entry `name` of `dir`, a directory with a venv marker, belongs to the virtual environment
// rather than to the job's results.
bool IsPartOfVenv(std::string_view dir, bool is_conda, std::string_view name);

bool HasDigit(std::string_view name);
// Replaces each run of digits with "#", so that the paths of successive checkpoints compare equal.
std::string WithoutNumbers(std::string_view path);

}  // namespace muster::saves
