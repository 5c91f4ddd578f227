// The methods for listing jobs.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/views/queue_forecast.h"

namespace muster::scheduler {

struct JobListServices {
  Engine& engine;
  QueueForecast& queue_forecast;
};
using JobListCall = Call<JobListServices>;

Method<JobListServices, pb::ListJobsRequest, pb::ListJobsResponse> ListJobs;

}  // namespace muster::scheduler
