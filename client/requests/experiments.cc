#include "client/requests/experiments.h"

#include <algorithm>

#include "apiclient/pages.h"
#include "common/base/format.h"
#include "common/net/event_loop.h"

namespace muster::client {

Result<pb::Experiment> GetExperiment(Client& client, const std::string& experiment, uint32_t trials,
                                     std::optional<Deadline> hold_until) {
  pb::GetExperimentRequest request;
  request.set_experiment(experiment);
  request.set_trials(trials);
  if (hold_until) request.set_wait_ms(WaitMillis(*hold_until));
  return client.Call<pb::Experiment>("GetExperiment", request, hold_until.value_or(kNoDeadline));
}

Result<pb::ListExperimentsResponse> ListAllExperiments(Client& client, pb::ListExperimentsRequest request) {
  return ListAll<pb::ListExperimentsResponse>(client, "ListExperiments", std::move(request));
}

Status AddAllTrials(Client& client, pb::Experiment& experiment) {
  pb::ListTrialsRequest request;
  request.set_experiment(experiment.id());
  MUSTER_ASSIGN(pb::ListTrialsResponse all, ListAll<pb::ListTrialsResponse>(client, "ListTrials", request));
  const double sign = experiment.spec().tune().maximize() ? -1 : 1;
  const auto rank = [&](const pb::Trial* trial) {
    return std::tuple(!trial->has_score(), sign * trial->score(), trial->has_ended_at(), trial->trial());
  };
  experiment.mutable_trials()->Swap(all.mutable_trials());
  std::sort(experiment.mutable_trials()->pointer_begin(), experiment.mutable_trials()->pointer_end(),
            [&](const pb::Trial* one, const pb::Trial* other) { return rank(one) < rank(other); });
  return {};
}

Result<bool> AwaitExperiment(Client& client, pb::Experiment& experiment, Deadline deadline) {
  while (!experiment.has_ended_at()) {
    if (net::MonotonicNow() >= deadline) return false;
    auto fresh = GetExperiment(client, experiment.id(), 0, deadline);
    if (!fresh.ok() && fresh.error().code == ErrorCode::kUnavailable && net::MonotonicNow() >= deadline)
      return false;
    MUSTER_ASSIGN(experiment, std::move(fresh));
  }
  return true;
}

Status ExpectBest(const pb::Experiment& experiment) {
  if (experiment.has_best()) return {};
  return Error{ErrorCode::kConflict,
               Format("no trial of experiment {} has ended with a score", experiment.id()),
               Format("`muster tune show {}` tells how each stands", experiment.id())};
}

}  // namespace muster::client
