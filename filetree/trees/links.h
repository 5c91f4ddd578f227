// Finds the links of a snapshot that will dangle on the nodes. python/muster/_links.py finds the same.
#pragma once

#include <string>
#include <vector>

#include "filetree/trees/tree.h"

namespace muster::trees {

struct DanglingLink {
  enum class Cause {
    // The link leads out of the snapshot, and not onto a shared path.
    kOutside,
    // The directory is on a shared path, and the link leaves it by a relative path.
    kRelative,
    // The target is in the directory, but not in the snapshot.
    kLeftOut,
    // The target does not exist, or the links form a loop.
    kNowhere,
  };

  std::string path;
  Cause cause;
};

// `entries` are the snapshot of the absolute path `root`. Chains of links are followed, outside the snapshot
// on this host's file system. The result is sorted by path.
std::vector<DanglingLink> FindDanglingLinks(const std::string& root, const Entries& entries,
                                            std::vector<std::string> shared_paths);

}  // namespace muster::trees
