// The directory of the node that a workspace is mounted on. One that is missing is made, if the user may,
// with the mode 1700. An empty directory of that mode is removed again by the last replica that leaves it.
#pragma once

#include "common/os/files.h"

namespace muster::supervisor {

struct MountPoint {
  // The longest start of the path that is a directory on the node.
  std::string reached;
  // That is the whole path, and its owner is the caller.
  bool is_own = false;
  // While it is open, no other replica removes the directory.
  Fd lock;
};

// With the user's rights.
MountPoint ClaimMountPoint(const std::string& path);
// What has been written since then into the directories that were made on the way to `path`, as through `..`.
std::vector<std::string> WrittenBesideMountPoint(const std::string& path, int64_t since_micros);
// Call it when the lock has been closed.
void RemoveMountPoint(const std::string& path);

}  // namespace muster::supervisor
