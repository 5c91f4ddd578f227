#pragma once

#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace muster::jobspec {

// Warnings about commands that run, but hardly as their author means. The spec must be valid.
std::vector<std::string> KnownMistakes(const pb::JobSpec& spec);

}  // namespace muster::jobspec
