#include "scheduler/agents/job_recall.h"

#include "filetree/saves/job_state.h"

namespace muster::scheduler {

JobRecall::JobRecall(Engine& engine, const Authority& authority, Agents& agents, Blobs& blobs)
    : engine_(engine), authority_(authority), blobs_(blobs) {
  agents.OnRecalledJob(
      [this](const std::string& node, const pb::RecalledJob& answer) { Take(node, answer); });
}

bool JobRecall::MayBeUnfinished(uint64_t job) const {
  const auto stored = engine_.store().Job(job);
  return stored.ok() ? !stored->has_ended_at() : IsMissing(stored) && !engine_.store().HasTombstone(job);
}

void JobRecall::Take(const std::string& node, const pb::RecalledJob& answer) {
  const core::Recalled refused{node, answer.report()};
  const std::optional<pb::JobRecord> job = authority_.Verify(answer.job());
  const pb::ReplicaId& id = answer.report().id();
  if (!job || job->id() != id.job() || job->attempt().uid() != id.attempt_uid() ||
      std::ranges::count(job->attempt().replicas(), node, &pb::Replica::node) == 0) {
    return MUSTER_CHECK(engine_.Apply(refused).ok());
  }
  const std::set<std::string> trees = saves::TreesOf(saves::StateOf(*job));
  blobs_.WithTrees(
      job->user(), {trees.begin(), trees.end()},
      [this, refused, job, payload = answer.payload()](const Status& held) {
        const core::Recalled checked{refused.node, refused.report, job, payload, held.ok()};
        MUSTER_CHECK(engine_.Apply(MayBeUnfinished(refused.report.id().job()) ? checked : refused).ok());
      });
}

}  // namespace muster::scheduler
