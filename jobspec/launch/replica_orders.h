// What a node is told about one replica of a job: its command, files and variables, the frameworks' among
// them. `position` is the replica's index in the job's newest attempt.
#pragma once

#include "proto/launch.pb.h"
#include "proto/store.pb.h"

namespace muster::jobspec {

// A job's id as users see it: 17, or 17_3 for an element of an array.
std::string LabelOf(const pb::JobRecord& job);
pb::ReplicaId IdOf(const pb::JobRecord& job, int position);
// How many ports the replica needs. Its runtime's come first, then its role's.
uint32_t CountPorts(const pb::JobRecord& job, int position);

// The result lacks what follows from the cluster's settings, and the payload and secrets.
pb::Prepare PrepareOrder(const pb::JobRecord& job, int position);
// For step 0, once all replicas have prepared.
pb::Start StartOrder(const pb::JobRecord& job, int position);
// For a later step's part on one replica.
pb::Start StepOrder(const pb::JobRecord& job, const pb::Step& step, const pb::Step::Part& part);

}  // namespace muster::jobspec
