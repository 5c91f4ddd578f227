// Experiments and trials as the API shows them.
#pragma once

#include "proto/tuning_api.pb.h"
#include "scheduler/server/experiments.h"

namespace muster::server {

// As stored, but the unfinished ones with their metrics so far.
Result<std::vector<pb::TrialRecord>> CurrentTrials(const Engine& engine, const Experiments& experiments,
                                                   uint64_t id, uint64_t after, size_t limit);
pb::Trial TrialView(const core::State& state, const pb::Search& search, const pb::TrialRecord& trial);
// Without `trials`. Unless `is_own`, without all that only its owner may see.
Result<pb::Experiment> ExperimentView(const Engine& engine, const pb::ExperimentRecord& record, bool is_own);

}  // namespace muster::server
