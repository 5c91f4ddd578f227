// A replica's container. Podman runs without root, as the job's user, and builds it up to the point where its
// first process would start. It stays at that point, and the supervisor starts the job's processes in it.
// Images lie in the user's cache and all else in the replica's directory, so nothing is left to tidy up.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// Fills in the habitat, and returns the image's id.
Result<std::string> MakeContainer(StageContext& context, pb::ExecEnvironment& exec_env);

}  // namespace muster::stage
