// Decides which of the submitter's environment variables a job must not inherit.
#pragma once

#include "proto/job.pb.h"

namespace muster::jobspec {

// Removes from the payload's environment the variables that describe an enclosing job (its ranks, peers and
// devices), the submitter's host, or credentials for the cluster.
void DropUninheritable(pb::Payload& payload);

// Removes the variables that Muster set as defaults for the job that the caller runs in. MUSTER_DEFAULTED
// lists them. A variable that the user has changed since stays.
void DropDefaulted(google::protobuf::Map<std::string, std::string>& environment);

}  // namespace muster::jobspec
