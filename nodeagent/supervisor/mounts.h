// Mounts in a replica's own namespace. Call these in a child that is inside it. Sources and targets are open
// files, so that the caller decides with whose rights a path is followed.
#pragma once

#include "common/os/files.h"

namespace muster::supervisor {

// Makes the namespace, within a user namespace unless the caller is root.
Status UnshareMounts();

// With all that is mounted below the source.
Status BindMount(const Fd& source, const Fd& target);
// For the root of a mount.
Status MakeReadOnly(const Fd& mounted);

// What the job's user may do in a directory.
struct DirRights {
  bool can_enter;
  bool can_list;
};

// Covers `dir`, which is at `dir_path`, with a read-only directory that has the same entries and also the
// directories of `wanted`, a path below it. `staging` is an empty directory.
Status GraftPath(const Fd& dir, const std::string& dir_path, DirRights rights, const std::string& wanted,
                 const std::string& staging);

// Shows `lower` at `target`, with all changes going to `upper`. The overlay acts with the caller's effective
// ids, and cannot make a file that another user owns.
Status OverlayMount(const Fd& lower, const Fd& upper, const Fd& work, const Fd& target);

// After root has taken on a user's effective ids, this gives back what mounting needs.
Status RegainMountRights();

}  // namespace muster::supervisor
