// The methods for experiments and their trials.
#pragma once

#include "proto/tuning_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/api/long_polls.h"
#include "scheduler/controllers/experiments.h"
#include "scheduler/data/blobs.h"

namespace muster::scheduler {

struct TuningServices {
  Engine& engine;
  Blobs& blobs;
  LongPolls& long_polls;
  Experiments& experiments;
};
using TuningCall = Call<TuningServices>;

Method<TuningServices, pb::SubmitExperimentRequest, pb::Experiment> SubmitExperiment;
Method<TuningServices, pb::GetExperimentRequest, pb::Experiment> GetExperiment;
Method<TuningServices, pb::ListExperimentsRequest, pb::ListExperimentsResponse> ListExperiments;
Method<TuningServices, pb::ListTrialsRequest, pb::ListTrialsResponse> ListTrials;
Method<TuningServices, pb::UpdateExperimentRequest, pb::Experiment> UpdateExperiment;
Method<TuningServices, pb::StopExperimentRequest, pb::Experiment> StopExperiment;
Method<TuningServices, pb::RemoveExperimentRequest, pb::Experiment> RemoveExperiment;

}  // namespace muster::scheduler
