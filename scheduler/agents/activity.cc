#include "scheduler/agents/activity.h"

namespace muster::scheduler {

std::vector<diagnosis::ReplicaActivity> ActivityOf(const core::State& state, const pb::Attempt& attempt) {
  std::vector<diagnosis::ReplicaActivity> activities;
  for (int position = 0; position < attempt.replicas_size(); ++position) {
    const pb::Replica& replica = attempt.replicas(position);
    if (replica.state() != pb::Replica::RUNNING) continue;
    const auto node = state.nodes.find(replica.node());
    if (node == state.nodes.end() || !node->second.connected) return {};
    const auto sample = node->second.activity_samples.find({attempt.uid(), position});
    if (sample == node->second.activity_samples.end()) return {};
    activities.push_back({.sample = &sample->second, .shares_gpu = replica.gpu_share() > 0});
    for (const std::string& uuid : replica.gpus()) {
      const auto reading = node->second.readings.find(uuid);
      if (reading != node->second.readings.end()) activities.back().gpus.push_back(&reading->second);
    }
  }
  return activities;
}

}  // namespace muster::scheduler
