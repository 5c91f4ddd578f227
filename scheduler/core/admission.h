// Admission: checks a submitted or amended job against the rules and the cluster, and fills in its defaults.
#pragma once

#include "common/base/result.h"
#include "scheduler/core/state.h"

namespace muster::core {

Status Handle(State& state, Submit input);
Status Handle(State& state, TakeId input);
// Changes a pending job. Amending an array also amends its pending elements.
Status Handle(State& state, const Amend& input);
// Checks whether the job would be accepted, without submitting it. Completes `input.spec` with the defaults,
// the queue and the node count.
Status Admit(const State& state, Submit& input);
// kConflict if `user` already has Settings::max_jobs_per_user unfinished jobs.
Status CheckJobLimit(const State& state, const std::string& user);

}  // namespace muster::core
