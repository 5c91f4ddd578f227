// API helpers for experiments: fetching, listing and waiting.
#pragma once

#include "apiclient/client.h"
#include "proto/tuning_api.pb.h"

namespace muster::client {

// Fetches the experiment with its best `trials` trials. With `hold_until` this is a long poll: unless the
// experiment has ended, the answer may take until that deadline.
Result<pb::Experiment> GetExperiment(Client& client, const std::string& experiment, uint32_t trials = 0,
                                     std::optional<Deadline> hold_until = {});
Result<pb::ListExperimentsResponse> ListAllExperiments(Client& client, pb::ListExperimentsRequest request);
// Fails with kConflict if no trial has ended with a score.
Status ExpectBest(const pb::Experiment& experiment);
// Replaces the trials in `experiment` with all of its trials, best first.
Status AddAllTrials(Client& client, pb::Experiment& experiment);
// Keeps `experiment` up to date until it has ended. Returns false if `deadline` passes first.
Result<bool> AwaitExperiment(Client& client, pb::Experiment& experiment, Deadline deadline);

}  // namespace muster::client
