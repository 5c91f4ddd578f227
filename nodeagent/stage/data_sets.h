// Brings a job's data into the user's cache, and shows it to the job, read-only.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// Sets the `data_variables` of `exec_env`. Call it before the workspace is filled.
Status StageData(StageContext& context, pb::ExecEnvironment& exec_env);
// The mounts that show the data in a container, once StageData has run.
Result<std::vector<pb::Mount>> DataMounts(const StageContext& context);
// The paths in the workspace at which data stays in its place.
std::vector<std::string> DataInWorkspace(const pb::Prepare& prepare);

}  // namespace muster::stage
