// The methods for listing and administering nodes.
#pragma once

#include "proto/api.pb.h"
#include "proto/doctor.pb.h"
#include "proto/upkeep_api.pb.h"
#include "scheduler/agents/doctor_probes.h"
#include "scheduler/api/call.h"

namespace muster::scheduler {

struct NodeServices {
  Engine& engine;
  DoctorProbes& doctor_probes;
};
using NodeCall = Call<NodeServices>;

Method<NodeServices, pb::ListNodesRequest, pb::ListNodesResponse> ListNodes;
Method<NodeServices, pb::DrainNodeRequest, pb::Node> DrainNode;
Method<NodeServices, pb::ResumeNodeRequest, pb::Node> ResumeNode;
Method<NodeServices, pb::LabelNodeRequest, pb::Node> LabelNode;
Method<NodeServices, pb::RemoveNodeRequest, pb::Node> RemoveNode;
Method<NodeServices, pb::RebootNodesRequest, pb::RebootNodesResponse> RebootNodes;
Method<NodeServices, pb::ExamineNodesRequest, pb::ExamineNodesResponse> ExamineNodes;

}  // namespace muster::scheduler
