// Builds a virtual environment with a job's Python requirements, or reuses one from the user's cache.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

// Sets the `virtual_env` of `exec_env`. `image_id` is empty for a job without a container.
Status MakePythonEnv(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env);

// What MakePythonEnv does for uv.lock or pyproject.toml, and for environment.yml.
Status MakeWithUv(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env);
Status MakeWithConda(StageContext& context, const std::string& image_id, pb::ExecEnvironment& exec_env);

}  // namespace muster::stage
