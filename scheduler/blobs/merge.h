// How the replicas' files become one directory, as they would be on a shared path. A replica's removal spares
// what another has written in that place since.
#pragma once

#include "common/trees/tree.h"
#include "proto/job.pb.h"

namespace muster::blobs {

// Of two files with one name, the later stays.
void MergeCheckpoint(const trees::Entries& changes, trees::Entries& checkpoint);
// Where two replicas of one attempt have different things of one name, a directory or else the first
// replica's keeps the name, and the other's gets ".REPLICA" added, in later attempts too.
void MergeOutputs(const trees::Entries& changes, const pb::Attempt& attempt, uint32_t position,
                  trees::Entries& outputs);

}  // namespace muster::blobs
