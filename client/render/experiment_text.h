// Formats experiments for display.
#pragma once

#include <string>

#include "proto/tuning_api.pb.h"

namespace muster::cli {

std::string ExperimentsText(const pb::ListExperimentsResponse& listing);
// "12 trials of cmaes, 2 at a time, to maximize accuracy".
std::string DescribeSearch(const pb::Search& search);
// Describes the experiment in `spec`: its search, its parameters and the job that its trials run.
std::string PlanText(const pb::JobSpec& spec);
// A summary of the experiment, and a table of the trials in `experiment.trials()`.
std::string ExperimentText(const pb::Experiment& experiment);
std::string TrialsCsv(const pb::Experiment& experiment);
// The best trial's metrics and parameter values. The experiment must have a best trial.
std::string BestText(const pb::Experiment& experiment);
// One line: "experiment 17 succeeded: 12 trials ran; trial 9 is best, with accuracy 0.97".
std::string ExperimentOutcome(const pb::Experiment& experiment);

}  // namespace muster::cli
