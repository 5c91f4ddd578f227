// Creates and removes the directory on the node that a workspace is mounted on. A missing directory is
// created, if the user may do so, with mode 1700. That mode marks it as Muster's: the last replica that
// leaves such a directory removes it, if it is empty.
#pragma once

#include "common/os/files.h"

namespace muster::supervisor {

struct MountPoint {
  // The longest prefix of the requested path that is a directory on the node.
  std::string reached;
  // Whether `reached` is the whole requested path, and the caller owns that directory.
  bool is_own = false;
  // While this lock is open, no other replica removes the directory.
  Fd lock;
};

// Creates as much of `path` as permissions allow, and locks it. Call it with the user's rights.
MountPoint ClaimMountPoint(const std::string& path);
// The entries that changed at or after `since_micros` (wall clock) in the parents of `path` that
// ClaimMountPoint created. A job can write there through `..`.
std::vector<std::string> WrittenBesideMountPoint(const std::string& path, int64_t since_micros);
// Removes `path` and its parents as far as they have mode 1700, are empty and are not locked. Close
// MountPoint::lock first.
void RemoveMountPoint(const std::string& path);

}  // namespace muster::supervisor
