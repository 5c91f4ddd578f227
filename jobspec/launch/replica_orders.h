// Builds the orders that the scheduler sends a node for one replica of a job: the command, files and
// environment variables, including those of the job's framework. `position` is the replica's index in the
// job's newest attempt.
#pragma once

#include "proto/launch.pb.h"
#include "proto/store.pb.h"

namespace muster::jobspec {

// A job's id as users see it: 17, or 17_3 for an element of an array.
std::string LabelOf(const pb::JobRecord& job);
pb::ReplicaId IdOf(const pb::JobRecord& job, int position);
// How many ports the replica needs: first those of its runtime, then its role's named ports.
uint32_t CountPorts(const pb::JobRecord& job, int position);

// The order to prepare the replica. It lacks the payload, the secrets' values and whatever depends on the
// cluster's settings.
pb::Prepare PrepareOrder(const pb::JobRecord& job, int position);
// The order to start the job's own command (step 0). Needs the ports that all replicas reserved while
// preparing.
pb::Start StartOrder(const pb::JobRecord& job, int position);
// The order to start `part`, one replica's share of a later step, such as an srun or a `muster exec`.
pb::Start StepOrder(const pb::JobRecord& job, const pb::Step& step, const pb::Step::Part& part);

}  // namespace muster::jobspec
