// Experiments, for people.
#pragma once

#include <string>

#include "proto/tuning_api.pb.h"

namespace muster::cli {

std::string ExperimentsText(const pb::ListExperimentsResponse& listing);
// "12 trials of cmaes, 2 at a time, to maximize accuracy".
std::string DescribeSearch(const pb::Search& search);
// With its trials' job.
std::string PlanText(const pb::JobSpec& spec);
// A few lines about it, and the trials that it has.
std::string ExperimentText(const pb::Experiment& experiment);
std::string TrialsCsv(const pb::Experiment& experiment);
std::string BestText(const pb::Experiment& experiment);
// One line: "experiment 17 succeeded: 12 trials ran; trial 9 is best, with accuracy 0.97".
std::string ExperimentOutcome(const pb::Experiment& experiment);

}  // namespace muster::cli
