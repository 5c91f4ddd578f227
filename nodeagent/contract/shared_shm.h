// The directory that an attempt's replicas on one node all see as /dev/shm. Root mounts a file system for it,
// out of a logout's reach. An agent without root uses a directory of the host's /dev/shm.
#pragma once

#include <string>

#include "nodeagent/contract/replica_dir.h"

namespace muster::supervisor {

struct SharedShm {
  std::string path;
  // The directory stays for as long as this is open.
  Fd hold;
};

// Makes the directory, unless another replica has.
Result<SharedShm> JoinSharedShm(const ReplicaDir& dir, const pb::ReplicaId& id);
// Removes the directory with all in it, unless a replica still holds it.
void DropSharedShm(const ReplicaDir& dir, const pb::ReplicaId& id);

// Mounts a new, empty file system for shared memory.
Status MountShm(const std::string& path);

}  // namespace muster::supervisor
