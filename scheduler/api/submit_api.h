// The methods for submitting a job.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/controllers/notifier.h"
#include "scheduler/data/blobs.h"

namespace muster::scheduler {

struct SubmitServices {
  Engine& engine;
  Blobs& blobs;
  const Notifier& notifier;
};
using SubmitCall = Call<SubmitServices>;

Method<SubmitServices, pb::SubmitJobRequest, pb::SubmitJobResponse> SubmitJob;

}  // namespace muster::scheduler
