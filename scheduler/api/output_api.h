// The methods for the web console's view of a job's files.
#pragma once

#include "proto/console_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/data/blobs.h"
#include "scheduler/data/job_files.h"

namespace muster::scheduler {

struct OutputServices {
  net::Executor& loop;
  Engine& engine;
  Access& access;
  Blobs& blobs;
  JobFiles& files;
};
using OutputCall = Call<OutputServices>;

Method<OutputServices, pb::ListOutputsRequest, pb::ListOutputsResponse> ListOutputs;
Method<OutputServices, pb::ReadOutputRequest, pb::ReadOutputResponse> ReadOutput;

}  // namespace muster::scheduler
