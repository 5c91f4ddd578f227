// Early stopping: finds the trials that are too far behind the others to be worth their resources. A trial is
// judged at its rungs, which are numbers of reports of the objective. It is compared with what the others had
// reached at the same epoch or step, for which each trial keeps milestones.
#pragma once

#include <span>
#include <string>

#include "proto/experiment.pb.h"

namespace muster::tuning {

// Adds the milestones that `trial` has passed since its last one. Returns whether a rung is among them.
bool AddMilestones(const pb::Search& search, const pb::Metric& objective, pb::TrialRecord& trial);
// Why `trial` should stop at its newest rung, or empty if it should go on. `trial` must be an element of
// `trials`.
std::string ReasonToStop(const pb::Search& search, const pb::TrialRecord& trial,
                         std::span<const pb::TrialRecord> trials);

}  // namespace muster::tuning
