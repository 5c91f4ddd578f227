// The methods for reading jobs' output.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/api/long_polls.h"
#include "scheduler/data/job_files.h"

namespace muster::scheduler {

struct LogServices {
  net::Executor& loop;
  Engine& engine;
  LongPolls& long_polls;
  JobFiles& files;
};
using LogCall = Call<LogServices>;

Method<LogServices, pb::ReadLogsRequest, pb::ReadLogsResponse> ReadLogs;

}  // namespace muster::scheduler
