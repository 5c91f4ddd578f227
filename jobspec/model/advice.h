// Warns about common mistakes in a job that is valid.
#pragma once

#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace muster::jobspec {

// Warnings about a job that will probably not do what its author means, such as `torchrun --standalone` on
// several replicas. `spec` must be valid.
std::vector<std::string> KnownMistakes(const pb::JobSpec& spec);

}  // namespace muster::jobspec
