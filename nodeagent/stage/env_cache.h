// What the makers of Python environments share: the cache, and the pins of a rerun.
#pragma once

#include "nodeagent/stage/downloads.h"
#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

inline constexpr const char* kInstalling = "installing the requirements";

struct Recipe {
  // All that decides what the environment has. Empty if that includes the job's own files, so that each job
  // builds its own.
  std::string key;
  // Builds the environment in a directory that does not exist yet.
  std::function<Status(const std::string& dir)> build;
  // Where its installer puts what it downloads, unless that is pip.
  std::vector<Downloads::Place> downloads = {};
};

// Returns the environment's directory. A rerun takes a cached one only if that has the pinned versions. One
// replica of a gang builds it, and the others get a copy or the same versions.
Result<std::string> BuildOnce(StageContext& context, const pb::ExecEnvironment& exec_env,
                              const Recipe& recipe);
// The variables for an installer. Its PATH also has the places where such tools put themselves.
Environment InstallerEnvironment(const StageContext& context, const pb::ExecEnvironment& exec_env);
// Writes the pinned Python packages as a file of constraints, and returns its path. Empty without pins.
Result<std::string> WriteConstraints(const StageContext& context);
// The path of the job's requirements, which is a copy unless the job can see the original.
Result<std::string> RequirementsFile(const StageContext& context);
// Whether a line of pip's `requirements` names a file. Their text then does not say what they install.
bool NamesLocalFiles(std::string_view requirements);

}  // namespace muster::stage
