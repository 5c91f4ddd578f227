// A second scheduler's host, and the etcd that the two share. The standby's store follows the real log late,
// and either host may take over after a crash. Logs and blobs are on a disk that both hosts see.
#pragma once

#include "scheduler/replication/shared_log.h"
#include "scheduler/store/store.h"
#include "tests/simulator/memory_database.h"
#include "tests/simulator/memory_etcd.h"
#include "tests/simulator/timeline.h"

namespace muster::sim {

class Standby {
 public:
  // `leader` has the store of whichever host leads, in which a cluster has been founded.
  Standby(Timeline& time, Contents& leader, std::string key_dir);

  // Begins the next term, on either host. `before_commit` may throw, as a crash.
  store::Store TakeOver(std::function<void()> before_commit);
  // Catches up, and compares the two stores.
  void CheckEqual();

 private:
  [[nodiscard]] store::Store Open(Contents& contents) const;
  // Applies the log to a store, and returns the view in which it has all.
  replication::SharedLog::View CatchUp(Contents& contents);
  Status Append(const pb::Commit& commit);

  Timeline& time_;
  Contents& leader_;
  const std::string key_dir_;
  Contents contents_;
  MemoryEtcd etcd_;
  std::string key_;
  std::unique_ptr<replication::SharedLog> log_;
  // The standby has all commits up to this one.
  uint64_t followed_ = 0;
};

}  // namespace muster::sim
