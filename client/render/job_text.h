// Formats jobs for display.
#pragma once

#include <string>

#include "client/term/terminal.h"
#include "common/base/timestamps.h"
#include "proto/api.pb.h"

namespace muster::cli {

// A coloured table cell for the name of a state of a job, replica, experiment or trial.
Table::Cell StateCell(const std::string& state);
// "in 2h5m", or "now".
std::string FromNowText(const Timestamp& time);
std::string QueueText(const pb::ListJobsResponse& listing);
std::string SpecText(const pb::JobSpec& spec);
std::string JobText(const pb::Job& job);
// One line: "job 17 failed after 2m5s: rank 2 (node-2 on gpu3) exited with code 1".
std::string OutcomeText(const pb::Job& job);

}  // namespace muster::cli
