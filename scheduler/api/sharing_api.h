// The methods for queues, shares and the configuration that sets them.
#pragma once

#include "proto/sharing_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/config/config.h"

namespace muster::scheduler {

struct SharingServices {
  Config& config;
  Engine& engine;
  Access& access;
};
using SharingCall = Call<SharingServices>;

Method<SharingServices, pb::ListQueuesRequest, pb::ListQueuesResponse> ListQueues;
Method<SharingServices, pb::ListSharesRequest, pb::ListSharesResponse> ListShares;
Method<SharingServices, pb::ReloadConfigRequest, pb::ReloadConfigResponse> ReloadConfig;

}  // namespace muster::scheduler
