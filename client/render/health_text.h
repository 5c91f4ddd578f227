// What went wrong with a job, for people.
#pragma once

#include <string>

#include "proto/job.pb.h"

namespace muster::cli {

// With the failed rank's traceback, or else its last lines. Empty if nothing has failed.
std::string VerdictText(const pb::Failure& failure, bool with_output = true);
std::string StacksText(const pb::Stacks& stacks);
// "92%: 3h running, 2m starting, 14m lost".
std::string GoodputText(const pb::Goodput& goodput);

}  // namespace muster::cli
