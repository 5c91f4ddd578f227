// The rules for an experiment.
#pragma once

#include <string>
#include <vector>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

inline constexpr uint32_t kMaxTrials = 10'000;
inline constexpr uint32_t kMaxParallel = 1000;
inline constexpr int kMaxShownMetrics = 20;

// Fills in the defaults, except the seed, and checks the search. Doing so again changes nothing.
Status CompleteSearch(pb::Search& search);
// After ApplyDefaults and CompleteSearch.
Status ValidateExperiment(const pb::JobSpec& spec, const pb::Payload& payload);
// The job of a trial with each parameter's longest value.
void FillSample(pb::JobSpec& spec, pb::Payload& payload);
std::vector<std::string> KnownSearchMistakes(const pb::Search& search);

}  // namespace muster::jobspec
