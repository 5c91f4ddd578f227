// Imports the .sqsh images that Enroot makes for Pyxis.
#pragma once

#include "nodeagent/stage/podman.h"

namespace muster::stage {

bool IsSquashfs(const std::string& path);
// Adds the file system in `path` to Podman's store, with the variables and the working directory that Enroot
// has noted in it. Returns the image's id.
Result<std::string> ImportSquashfs(StageContext& context, Podman& podman, const std::string& path,
                                   const std::string& activity);

}  // namespace muster::stage
