// Which trials have fallen so far behind that they are not worth their resources. A step is one report of the
// objective.
#pragma once

#include <span>
#include <string>

#include "proto/experiment.pb.h"

namespace muster::tuning {

// Adds the milestones that the trial has passed since its last. Returns whether there are any.
bool AddMilestones(const pb::Search& search, const pb::Metric& objective, pb::TrialRecord& trial);
// Why it should stop at its newest milestone, or empty. It is one of `trials`.
std::string ReasonToStop(const pb::Search& search, const pb::TrialRecord& trial,
                         std::span<const pb::TrialRecord> trials);

}  // namespace muster::tuning
