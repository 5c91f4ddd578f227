#pragma once

#include "proto/job.pb.h"

namespace muster::jobspec {

// Removes what the submitter's environment says of another job, its ranks and devices, of the submitter's
// host, or of credentials for the cluster.
void DropUninheritable(pb::Payload& payload);

}  // namespace muster::jobspec
