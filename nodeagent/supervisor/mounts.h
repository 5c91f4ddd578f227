// Makes the mounts of a replica's own namespace. Call these functions in a child process that is inside the
// namespace. Sources and targets are descriptors, so that the caller decides with whose rights a path is
// followed.
#pragma once

#include "common/os/files.h"

namespace muster::supervisor {

// Moves the caller into a new mount namespace and, unless the caller is root, a new user namespace.
Status UnshareMounts();

// Binds recursively, so that the mounts below `source` appear too.
Status BindMount(const Fd& source, const Fd& target);
// `mounted` must be the root of a mount.
Status MakeReadOnly(const Fd& mounted);

// What the job's user may do in a directory.
struct DirRights {
  bool can_enter;
  bool can_list;
};

// Makes the path `wanted` exist below `dir` without writing to `dir`. Covers `dir`, which is at `dir_path`,
// with a read-only directory that has the same entries and also the directories of `wanted`. `staging` must
// be an empty directory.
Status GraftPath(const Fd& dir, const std::string& dir_path, DirRights rights, const std::string& wanted,
                 const std::string& staging);

// Shows `lower` at `target`, with all changes going to `upper`. The overlay acts with the caller's effective
// ids, and cannot make a file that another user owns.
Status OverlayMount(const Fd& lower, const Fd& upper, const Fd& work, const Fd& target);

// Restores the capabilities that mounting needs, after root has taken on a user's effective ids.
Status RegainMountRights();

}  // namespace muster::supervisor
