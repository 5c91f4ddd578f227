// Runs backups and checks beside the running scheduler, one at a time, and keeps blobs and logs from being
// deleted meanwhile. Calls and their callbacks are on the event loop's thread.
#pragma once

#include "proto/backup.pb.h"
#include "scheduler/data/blobs.h"
#include "scheduler/data/job_files.h"
#include "scheduler/replication/leader.h"

namespace muster::scheduler {

class Maintenance {
 public:
  template <typename T>
  using Done = std::function<void(Result<T>)>;

  // `leader` is null on a cluster without standbys.
  Maintenance(net::Executor& loop, const store::Store& store, const Config& config, JobFiles& files,
              Blobs& blobs, const replication::Leader* leader)
      : loop_(loop), store_(store), config_(config), files_(files), blobs_(blobs), leader_(leader) {}

  void BackUp(const pb::CreateBackupRequest& request, const Done<pb::Backup>& done);
  void Check(const pb::CheckDataRequest& request, const Done<pb::DataCheck>& done);

 private:
  template <typename T>
  void Run(const std::function<Result<T>()>& work, const Done<T>& done);

  net::Executor& loop_;
  const store::Store& store_;
  const Config& config_;
  JobFiles& files_;
  Blobs& blobs_;
  const replication::Leader* leader_;
};

}  // namespace muster::scheduler
