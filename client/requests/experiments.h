// What takes more than one call, for experiments.
#pragma once

#include "apiclient/client.h"
#include "proto/tuning_api.pb.h"

namespace muster::client {

// With its best `trials`. Unless it has ended, the answer may take until `hold_until`.
Result<pb::Experiment> GetExperiment(Client& client, const std::string& experiment, uint32_t trials = 0,
                                     std::optional<Deadline> hold_until = {});
Result<pb::ListExperimentsResponse> ListAllExperiments(Client& client, pb::ListExperimentsRequest request);
// Best first.
Status AddAllTrials(Client& client, pb::Experiment& experiment);
// Keeps it up to date until it has ended. False at the deadline.
Result<bool> AwaitExperiment(Client& client, pb::Experiment& experiment, Deadline deadline);

}  // namespace muster::client
