// The methods that parse job specs on behalf of the SDK, and list the runtimes.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/config/config.h"

namespace muster::scheduler {

struct SpecServices {
  net::Executor& loop;
  const Config& config;
  Engine& engine;
  net::Worker& reader;
};
using SpecCall = Call<SpecServices>;

Method<SpecServices, pb::ListRuntimesRequest, pb::ListRuntimesResponse> ListRuntimes;
Method<SpecServices, pb::ReadSpecRequest, pb::ReadSpecResponse> ReadSpec;

}  // namespace muster::scheduler
