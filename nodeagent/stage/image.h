// Brings a replica's image into the user's cache: from an archive, from its registry, or from the node of the
// replica that has pulled it for the gang.
#pragma once

#include "nodeagent/stage/podman.h"

namespace muster::stage {

struct CachedImage {
  std::string id;
  // As its registry names it. Empty for an archive.
  std::string digest;
  // The store that has it. No other stager writes there while `lock` is open.
  std::string store;
  Fd lock;
};

// Leaves `podman` configured for the image's store.
Result<CachedImage> FetchImage(StageContext& context, Podman& podman);

}  // namespace muster::stage
