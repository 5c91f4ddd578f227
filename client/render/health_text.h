// Formats a job's failure, stack dumps, goodput and recoveries for display.
#pragma once

#include <string>

#include "proto/job.pb.h"

namespace muster::cli {

// What was at fault, what Muster did and what to try. `with_output` puts the failed rank's traceback, or else
// its last lines, in front. Empty if nothing has failed.
std::string VerdictText(const pb::Failure& failure, bool with_output = true);
std::string StacksText(const pb::Stacks& stacks);
// The share of a job's time that it spent running, with the breakdown: "92%: 3h running, 2m starting, 14m
// lost".
std::string GoodputText(const pb::Goodput& goodput);
// A table after an empty line, or nothing.
std::string RecoveriesText(const google::protobuf::RepeatedPtrField<pb::Recovery>& recoveries);
std::string SaveAdviceText(const pb::SaveAdvice& advice);

}  // namespace muster::cli
