// How the replicas' files become one directory, as they would be on a shared path.
#pragma once

#include "common/trees/tree.h"
#include "proto/job.pb.h"

namespace muster::blobs {

// Where two replicas of one attempt have different files of one name, the first replica's keeps the name,
// and the other's gets ".REPLICA" added.
void MergeOutputs(const trees::Entries& changes, const pb::Attempt& attempt, uint32_t position,
                  trees::Entries& outputs);

}  // namespace muster::blobs
