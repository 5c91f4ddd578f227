#pragma once

#include "proto/job.pb.h"

namespace muster::jobspec {

// Removes what the submitter's environment says of another job, its ranks and devices, of the submitter's
// host, or of credentials for the cluster.
void DropUninheritable(pb::Payload& payload);

// Only those that are the defaults of the job that the caller runs in, and so not the user's choice.
void DropDefaulted(google::protobuf::Map<std::string, std::string>& environment);

}  // namespace muster::jobspec
