// Validates an experiment, and fills in the defaults of its search.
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
// Checks the experiment, and the job of a sample trial. Call ApplyDefaults and CompleteSearch first.
Status ValidateExperiment(const pb::JobSpec& spec, const pb::Payload& payload);
// Turns an experiment into the job of a sample trial, with each range's maximum and each list's longest
// value.
void FillSample(pb::JobSpec& spec, pb::Payload& payload);
// Warnings about a valid search that will probably not do what its author means.
std::vector<std::string> KnownSearchMistakes(const pb::Search& search);

}  // namespace muster::jobspec
