// The methods for changing a job: cancelling, holding, signalling and the like.
#pragma once

#include "proto/api.pb.h"
#include "proto/sharing_api.pb.h"
#include "scheduler/api/call.h"
#include "scheduler/data/job_files.h"

namespace muster::scheduler {

struct ControlServices {
  Engine& engine;
  JobFiles& files;
};
using ControlCall = Call<ControlServices>;

Method<ControlServices, pb::CancelJobRequest, pb::Job> CancelJob;
Method<ControlServices, pb::SignalJobRequest, pb::Job> SignalJob;
Method<ControlServices, pb::RemoveJobRequest, pb::Job> RemoveJob;
Method<ControlServices, pb::HoldJobRequest, pb::Job> HoldJob;
Method<ControlServices, pb::ReleaseJobRequest, pb::Job> ReleaseJob;
Method<ControlServices, pb::UpdateJobRequest, pb::Job> UpdateJob;
Method<ControlServices, pb::RequeueJobRequest, pb::Job> RequeueJob;
Method<ControlServices, pb::NoteCheckpointRequest, pb::NoteCheckpointResponse> NoteCheckpoint;

}  // namespace muster::scheduler
