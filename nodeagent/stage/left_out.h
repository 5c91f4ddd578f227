// What the snapshot leaves out, such as a virtual environment or ignored data, and the node has in its own
// copy of the submit directory. The workspace covers that directory, so a job gets the parts that it names by
// their absolute paths shown in it. The rest stays hidden, since an old `out/` would pass for the job's own
// checkpoint.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// The paths in the workspace that the node's files show through.
struct ShownPaths {
  // The job's changes there are kept, but give no events.
  std::vector<std::string> overlaid;
  std::vector<std::string> not_kept;
};

// `present` is what the workspace has so far.
Result<ShownPaths> ShowLeftOut(StageContext& context, const trees::Entries& present);

}  // namespace muster::stage
