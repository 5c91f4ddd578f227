// How the changes of a gang's replicas become one directory.
#pragma once

#include <span>

#include "filetree/saves/areas.h"
#include "filetree/trees/tree.h"
#include "proto/job.pb.h"
#include "scheduler/blobs/split_tree.h"

namespace muster::blobs {

// One replica's changes to one directory.
struct Changes {
  // The replica's index in Attempt.replicas.
  uint32_t position;
  trees::Entries entries;
};

// Lays the changes over `tree`. Doing so twice changes nothing.
//
// - A change replaces what earlier attempts wrote, and what the same replica wrote.
// - Equal files of several replicas are one entry. Of different ones, one keeps the name and the others get
//   ".REPLICA" added: a directory comes first, then in the checkpoint directory the newest file, and
//   elsewhere the first replica's.
// - A removal spares what another replica of this attempt has written, unless it is `with_contents`.
void Merge(std::span<const Changes> changes, const pb::Attempt& attempt, saves::Area area,
           trees::Entries& tree);
// The same, at the cost of only the entries that the changes bear on. Returns whether the tree has changed.
bool Merge(std::span<const Changes> changes, const pb::Attempt& attempt, saves::Area area, SplitTree& tree);

}  // namespace muster::blobs
