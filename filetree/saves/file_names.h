// What a file's name tells of its purpose. Paths are relative to one of the job's directories.
#pragma once

#include <string>
#include <string_view>

namespace muster::saves {

// `train.log`, or one of its older parts such as `train.log.1`. It stays a log when it starts anew.
bool IsRotatingLogName(std::string_view path);
// A log or an event file, however it is written.
bool IsLogName(std::string_view path);
// A table, a database or a lock, which programs keep open for as long as they run.
bool IsLongLivedName(std::string_view path);
// Weights or a training's state, or anything in a directory that is named for those.
bool IsCheckpointName(std::string_view path);
// The part of those names that data sets hardly ever have.
bool IsTrainedStateName(std::string_view path);
// A log, a report or a copy of a configuration. Writing one does not show that a training has moved on.
bool IsAncillaryName(std::string_view path);

// The file or directory that marks the directory around it as a virtual environment.
bool IsVenvMarker(std::string_view name);
// Whether `name`, in a directory with such a marker, is the environment's own and no result of the job.
bool IsPartOfVenv(std::string_view dir, bool is_conda, std::string_view name);

bool HasDigit(std::string_view name);
// With "#" for each number, so that the paths of successive checkpoints are equal.
std::string WithoutNumbers(std::string_view path);

}  // namespace muster::saves
