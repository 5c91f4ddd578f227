// Early stopping: finds the trials that are too far behind the others to be worth their resources. A step is
// one report of the objective, and a milestone is a step at which trials are compared.
#pragma once

#include <span>
#include <string>

#include "proto/experiment.pb.h"

namespace muster::tuning {

// Adds the milestones that `trial` has passed since its last one. Returns whether any were added.
bool AddMilestones(const pb::Search& search, const pb::Metric& objective, pb::TrialRecord& trial);
// Why `trial` should stop at its newest milestone, or empty if it should go on. `trial` must be an element of
// `trials`.
std::string ReasonToStop(const pb::Search& search, const pb::TrialRecord& trial,
                         std::span<const pb::TrialRecord> trials);

}  // namespace muster::tuning
