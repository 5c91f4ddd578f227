#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// Sets the habitat's virtual environment to one with the job's requirements. `image_id` is empty on the host.
Status MakePythonEnv(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env);

}  // namespace muster::stage
