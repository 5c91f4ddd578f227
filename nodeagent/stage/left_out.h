// Gives a job access to files that its snapshot leaves out, such as a virtual environment or ignored data, if
// the node has them in its own copy of the submit directory. The workspace is mounted over that directory, so
// the parts that the job names by absolute path are mounted or copied into the workspace. The rest stays
// hidden, since an old `out/` would pass for the job's own checkpoint.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// The paths in the workspace at which the node's files are mounted.
struct ShownPaths {
  // The job's changes below these paths are saved, but give no inotify events.
  std::vector<std::string> overlaid;
  // The job's changes below these paths, .git and virtual environments, are not saved.
  std::vector<std::string> not_kept;
};

// `present` lists what the workspace has so far. Blocks while the supervisor makes the mounts.
Result<ShownPaths> ShowLeftOut(StageContext& context, const trees::Entries& present);

}  // namespace muster::stage
