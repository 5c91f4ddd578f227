// The methods for the consoles' overview and charts.
#pragma once

#include "proto/console_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/config/config.h"
#include "scheduler/controllers/utilization_sampler.h"
#include "scheduler/replication/leader.h"

namespace muster::scheduler {

struct ConsoleServices {
  const Config& config;
  Engine& engine;
  UtilizationSampler& utilization;
  // Null without standbys.
  const replication::Leader* leader;
};
using ConsoleCall = Call<ConsoleServices>;

Method<ConsoleServices, pb::GetOverviewRequest, pb::Overview> GetOverview;
Method<ConsoleServices, pb::GetHistoryRequest, pb::Series> GetHistory;

}  // namespace muster::scheduler
