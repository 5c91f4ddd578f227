// Experiments and trials as the API shows them.
#pragma once

#include "proto/tuning_api.pb.h"
#include "scheduler/engine/engine.h"
#include "scheduler/tuning/study.h"

namespace muster::server {

// As stored, but the unfinished ones with their metrics so far, if `study` is not null.
Result<std::vector<pb::TrialRecord>> CurrentTrials(const store::Store& store, const tuning::Study* study,
                                                   uint64_t id, uint64_t after, size_t limit);
pb::Trial TrialView(const Committed& committed, const pb::Search& search, const pb::TrialRecord& trial);
// Without `trials`. Unless `is_own`, without all that only its owner may see.
Result<pb::Experiment> ExperimentView(const Committed& committed, const pb::ExperimentRecord& record,
                                      bool is_own);

}  // namespace muster::server
