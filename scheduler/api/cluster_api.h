// The methods for the cluster as a whole: its identity, events, backups and checks.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/api/long_polls.h"
#include "scheduler/config/config.h"
#include "scheduler/recovery/maintenance.h"
#include "scheduler/replication/leader.h"

namespace muster::scheduler {

struct ClusterServices {
  const Config& config;
  Engine& engine;
  const Urls& urls;
  LongPolls& long_polls;
  Maintenance& maintenance;
  // Null without standbys.
  const replication::Leader* leader;
};
using ClusterCall = Call<ClusterServices>;

Method<ClusterServices, pb::GetClusterRequest, pb::Cluster> GetCluster;
Method<ClusterServices, pb::WatchRequest, pb::WatchResponse> Watch;
Method<ClusterServices, pb::CreateBackupRequest, pb::Backup> CreateBackup;
Method<ClusterServices, pb::CheckDataRequest, pb::DataCheck> CheckData;

}  // namespace muster::scheduler
