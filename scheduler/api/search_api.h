// The methods for the consoles' search for jobs.
#pragma once

#include "proto/console_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/views/queue_forecast.h"

namespace muster::scheduler {

struct SearchServices {
  net::Executor& loop;
  Engine& engine;
  QueueForecast& queue_forecast;
  net::Worker& reader;
};
using SearchCall = Call<SearchServices>;

Method<SearchServices, pb::SearchJobsRequest, pb::SearchJobsResponse> SearchJobs;

}  // namespace muster::scheduler
