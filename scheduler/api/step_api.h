// The methods for steps: further commands in a running job, and their input.
#pragma once

#include "proto/api.pb.h"
#include "scheduler/agents/step_io_links.h"
#include "scheduler/api/call.h"

namespace muster::scheduler {

struct StepServices {
  Engine& engine;
  StepIoLinks& step_io;
};
using StepCall = Call<StepServices>;

Method<StepServices, pb::StartStepRequest, pb::StartStepResponse> StartStep;
Method<StepServices, pb::SignalStepRequest, pb::SignalStepResponse> SignalStep;
Method<StepServices, pb::ExchangeStepRequest, pb::ExchangeResult> ExchangeStep;

}  // namespace muster::scheduler
