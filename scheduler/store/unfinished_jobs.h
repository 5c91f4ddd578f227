// The records of a store's unfinished jobs, in memory. A standby keeps them, so that it need not read and
// decrypt them all when it takes over.
#pragma once

#include "scheduler/store/store.h"

namespace muster::store {

class UnfinishedJobs {
 public:
  Status Load(const Store& store);
  // Call it for each later commit.
  void Note(const pb::Commit& commit);
  // By rising id.
  std::vector<pb::JobRecord> Take();

 private:
  std::map<uint64_t, pb::JobRecord> jobs_;
};

}  // namespace muster::store
