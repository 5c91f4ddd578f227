// The methods for reports of usage.
#pragma once

#include "proto/sharing_api.pb.h"
#include "scheduler/api/call.h"

namespace muster::scheduler {

struct UsageServices {
  net::Executor& loop;
  Engine& engine;
  net::Worker& reader;
};
using UsageCall = Call<UsageServices>;

Method<UsageServices, pb::GetUsageRequest, pb::UsageReport> GetUsage;

}  // namespace muster::scheduler
