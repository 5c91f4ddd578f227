// Experiments and trials as the API shows them.
#pragma once

#include "proto/tuning_api.pb.h"
#include "scheduler/engine/engine.h"
#include "scheduler/tuning/study.h"

namespace muster::scheduler {

// Up to `limit` stored trials of experiment `id`, with numbers above `after`. If `study` is not null, running
// trials get their latest metrics from it.
Result<std::vector<pb::TrialRecord>> CurrentTrials(const store::Store& store, const tuning::Study* study,
                                                   uint64_t id, uint64_t after, size_t limit);
pb::Trial TrialView(const Committed& committed, const pb::Search& search, const pb::TrialRecord& trial);
// The view lacks `trials`. Unless `is_own`, it also lacks whatever only the experiment's owner may see.
Result<pb::Experiment> ExperimentView(const Committed& committed, const pb::ExperimentRecord& record,
                                      bool is_own);

}  // namespace muster::scheduler
