// Creates a replica's container. Podman runs as the job's user, and builds the container up to the point
// where its first process would start. The container stays at that point, and the supervisor starts the job's
// processes in its namespaces. Images lie in the user's cache and all else in the replica's directory, so no
// separate cleanup is needed.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// Pulls or loads the image and creates the container. Adds the container's pid and the image's settings to
// `exec_env`, and returns the image's id.
Result<std::string> MakeContainer(StageContext& context, pb::ExecEnvironment& exec_env);
// For the stager of a step's container: makes it, and then further ones as StageOrder.remount says. It keeps
// them, and their image in the cache, until the supervisor lets go.
[[noreturn]] void ServeStepContainer(StageContext& context);

}  // namespace muster::stage
