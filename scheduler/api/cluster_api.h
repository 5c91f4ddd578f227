// The methods for the cluster as a whole: its identity, events and backups.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/api/long_polls.h"
#include "scheduler/config/config.h"
#include "scheduler/data/job_files.h"

namespace muster::server {

struct ClusterServices {
  const Config& config;
  Engine& engine;
  const Urls& urls;
  LongPolls& long_polls;
  JobFiles& files;
};
using ClusterCall = Call<ClusterServices>;

Method<ClusterServices, pb::GetClusterRequest, pb::Cluster> GetCluster;
Method<ClusterServices, pb::WatchRequest, pb::WatchResponse> Watch;
Method<ClusterServices, pb::CreateBackupRequest, pb::Backup> CreateBackup;

}  // namespace muster::server
