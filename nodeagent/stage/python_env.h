#pragma once

#include "nodeagent/stage/workshop.h"

namespace muster::stage {

// Sets the habitat's virtual environment to one with the job's requirements. `image_id` is empty on the host.
Status MakePythonEnv(Workshop& shop, const std::string& image_id, pb::Habitat& habitat);

}  // namespace muster::stage
